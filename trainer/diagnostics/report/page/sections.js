// The page, from top to bottom.

const MOST_RANKS_IN_A_TABLE = 16;
const MOST_SLOW_STEPS = 5;
const MOST_METRIC_CHARTS = 8;

const run = JSON.parse(document.getElementById("data").textContent);
const hasEnded = run.status !== "running" && run.status !== "unfinished";

const curve = (name, factor) => pointsOf(run, name, factor);
const latest = name => run.curves[name]?.latest;
const overall = name => run.curves[name]?.mean;
const overRanks = value => sum(run.ranks.map(rank => value(rank) || 0));

const PHASES = [
  ["orange", "ETL", rank => rank.etl_ms, "etl_ms"],
  ["blue", "Compute", rank => rank.compute_ms, "compute_ms"],
  ["purple", "Wait", rank => rank.wait_ms, "wait_ms"],
  ["green", "Transfer", rank => Math.max(0, rank.sync_ms - rank.wait_ms), "transfer_ms"],
];

const trainingLoss = run.training_loss;
const showsAveraged = trainingLoss === "averaged_score";
// The chosen metric comes first.
const headlines = [...new Set([run.lead?.curve, "validation_loss", "validation_accuracy"])].filter(name => isNumber(latest(name)));

function verdict() {
  const planned = run.start.planned_iterations;
  const reached = `iteration ${count(run.iteration)}${planned ? ` of ${count(planned)}` : ""}`;
  const length = `${plural(run.iteration, "iteration")}${run.epoch ? ` (${plural(run.epoch, "epoch")})` : ""}`;
  const secondsLeft = ((planned - run.iteration) * overall("iteration_ms")) / 1000;
  const sentence = {
    complete: `Finished ${length}`,
    stopped_early: `Stopped early at ${reached}, as validation no longer improved`,
    interrupted: `Interrupted at ${reached}, with a checkpoint to go on from`,
    running: `Running: at ${reached}${secondsLeft > 0 ? `, with about ${duration(secondsLeft)} of steps left` : ""}`,
    unfinished: `The metrics stop at ${reached}: the job failed or was killed, or its files are cut short`,
  }[run.status];
  const scores = headlines.map(name => `${metricName(name)} is ${metricFormat(name)(latest(name))}`);
  const result = !run.last_validation_is_finite ? " The last validation loss is not a finite number."
    : scores.length > 0 && ` Validation ${new Intl.ListFormat("en").format(scores)}.`;
  const doubts = run.learning_findings.map(finding =>
    [" ", having({ href: "#learning-findings", class: "bad" }, html("a", finding.title)), "."]);
  const top = run.findings?.[0];
  const speed = top
    ? [" ", having({ href: "#findings", class: "warn" }, html("a", `${plural(run.findings.length, "finding")} on speed`)),
       `, led by ${top.check}${top.gain > 0 ? ` (${gainText(top.gain)} if fixed)` : ""}.`]
    : hasEnded && run.findings && " The checks of its speed found nothing to fix.";
  return [
    html("div.row", html("h1", run.name), statusBadge(run.status)),
    having({ id: "verdict" }, html("p", `${sentence}.`, result, doubts, speed)),
    run.non_finite > 0 &&
      html("p.bad", `${plural(run.non_finite, "iteration")} met NaN or infinity, first at iteration ${count(run.first_non_finite)}.`),
  ];
}

const gainText = gain => (gain >= 1 ? `about ${(1 + gain).toFixed(1)} times as fast` : `about ${Math.round(100 * gain)}% faster`);

function tiles() {
  const tile = (label, value, format, remark) =>
    isNumber(value) && html("div.card", html("span.soft", label), html("b", format(value)), html("span.note", remark));
  const scored = name => {
    const format = metricFormat(name);
    const [field, sign] = name === "validation_loss" ? ["low", -1] : ["high", 1];
    const point = curve(name).reduce((a, b) => (!a || sign * b[field] > sign * a[field] ? b : a), null);
    const best = name === run.lead?.curve ? run.lead : point && { ...point, best: point[field] };
    if (!best) return null;
    const remark = format(best.best) === format(latest(name)) ? "the best of the run" : `best: ${format(best.best)} ${whereIs(best)}`;
    return tile(`Validation ${metricName(name)}`, latest(name), format, remark);
  };
  const share = value => overRanks(value) / overRanks(rank => rank.iteration_ms);
  const recent = curve(trainingLoss).filter(point => point.last >= 0.95 * run.curves[trainingLoss].points.at(-1)[1]);
  return html("div.tiles",
    headlines.length > 0 ? headlines.map(scored) :
      tile("Training loss", sum(recent.map(point => point.mean)) / recent.length, figure, "over the last 5%"),
    tile("Samples per second", overall("samples_per_second"), figure, `on ${plural(run.rank_count, "rank")}`),
    tile("Time in steps", (overall("iteration_ms") * run.iteration) / 1000, duration, `${figure(overall("iteration_ms"))} ms an iteration`),
    tile("Spent computing", share(rank => rank.compute_ms), percent,
      `ETL ${percent(share(rank => rank.etl_ms))}, sync ${percent(share(rank => rank.sync_ms))}`));
}

const findingCard = finding => card(
  `${finding.check}${isNumber(finding.rank) ? `, on rank ${finding.rank}` : ""}`,
  finding.gain > 0 && html("span.badge.warn", gainText(finding.gain)),
  html("p", finding.evidence), finding.fix ? html("code.fix", finding.fix) : null);

function findingsSection() {
  const state = !run.findings ? "None are recorded." : run.findings.length === 0 && "None.";
  return section("findings", "Findings on speed", html("div.stack", run.findings?.map(findingCard)),
    note(state, run.findings && !hasEnded && " Some checks run only when a job ends.",
      " ", html("code", "tutti doctor RUN.yaml"), " makes a fuller trial, and tries the fixes."));
}

const learningFindingsSection = () => run.learning_findings.length > 0 && section("learning-findings", "Findings on learning",
  html("div.stack", run.learning_findings.map(({ title, evidence, advice }) => card(title, null, html("p", evidence), html("p.soft", advice)))));

function chart(title, unit, lines, options = {}) {
  const marks = run.resumed_from.map(iteration => ({ iteration, color: "grey" }));
  if (run.non_finite > 0) marks.push({ iteration: run.first_non_finite, color: "red" });
  return lineChart({ title, unit, lines, end: Math.max(1, run.iteration), marks, ...options });
}

const scoreNames = Object.keys(run.curves).filter(name => name.startsWith("validation_")).map(name => name.slice("validation_".length));
// Each further validation set has a loss under its name.
const extraSets = scoreNames.map(name => name.match(/^([^/]+)\/loss$/s)?.[1]).filter(set => set && set !== "loss");

function validationLines(name) {
  const factor = metricFormat(name) === percent ? 100 : 1;
  return [["validation", name], ...extraSets.map(set => [set, `${set}/${name}`])].map(([label, path], index) =>
    ({ label, color: LINE_COLORS[1 + (index % (LINE_COLORS.length - 1))], points: curve(`validation_${path}`, factor), dots: true }));
}

function metricChart(name) {
  const label = metricName(name);
  return chart(capitalised(label), metricFormat(name) === percent ? "percent" : label, validationLines(name));
}

function learningSection() {
  const single = (label, name, color) => [{ label, color, points: curve(name) }];
  const lossChart = (title, label, training, validated) => {
    const means = curve(training).map(point => point.mean);
    return chart(title, "loss", [{ label, color: "blue", points: curve(training), band: true }, ...validationLines(validated)],
      { log: Math.min(...means) > 0 && Math.max(...means) > 8 * Math.min(...means) });
  };
  const lossNames = [...new Set(Object.keys(run.curves).map(name => name.match(/^(?:validation_)?loss\/(.+)$/s)?.[1]).filter(Boolean))];
  const chosen = run.lead?.curve.slice("validation_".length) ?? "loss";
  const others = scoreNames.filter(name => !name.includes("/") && name !== "loss" && name !== chosen);
  const charts = [
    chosen !== "loss" && metricChart(chosen),
    lossChart("Loss", showsAveraged ? "training" : `training, rank ${run.curve_rank}`, trainingLoss, "loss"),
    ...lossNames.map(name => lossChart(`Loss: ${name}`, "training", `loss/${name}`, `loss/${name}`)),
    ...others.slice(0, MOST_METRIC_CHARTS).map(metricChart),
    chart("Learning rate", "learning rate", single("rate", "lr", "green"), { fromZero: true }),
    chart("Norms", "L2 norm", [...single("gradient", "gradient_norm", "blue"), ...single("update", "update_norm", "purple")], { log: true }),
    chart("Drift between replicas", "relative distance", single("at each average", "drift", "purple"), { fromZero: true }),
  ].filter(Boolean);
  const isMerged = curve(trainingLoss).some(point => point.low < point.high);
  return charts.length > 0 && section("learning", "Learning", html(`div.grid${charts.length === 4 ? ".pairs" : ""}`, charts),
    (lossNames.length > 0 || isMerged || run.resumed_from.length > 0) && note(
      lossNames.length > 0 && "Each named loss is shown without its weight. ",
      isMerged && "Lines are means over stretches of iterations, and bands span their extremes. ",
      run.resumed_from.length > 0 && "Dashed grey lines show where a job resumed."));
}

// Scores by variable, class or lead time, and on further sets.
function metricsSection() {
  const names = scoreNames.filter(name => !extraSets.includes(name.split("/")[0]));
  if (extraSets.length === 0 && names.length <= MOST_METRIC_CHARTS && names.every(name => !name.includes("/") || name.startsWith("loss/"))) return null;
  const leads = new Map();
  for (const name of names) {
    const [, group, lead] = name.match(/^(.+)\/lead_(\d+)$/s) ?? [];
    if (group) leads.set(group, [...(leads.get(group) ?? []), +lead].sort((a, b) => a - b));
  }
  const sets = [["validation", ""], ...extraSets.map(set => [set, `${set}/`])];
  const byLead = ([group, steps]) => lineChart({
    title: `${capitalised(metricName(group))} by lead time`, unit: metricName(group), across: "lead time", end: steps.at(-1), marks: [], fromZero: true,
    lines: sets.map(([label, prefix], index) => ({
      label, color: LINE_COLORS[1 + (index % (LINE_COLORS.length - 1))], dots: true,
      points: steps.map(step => ({ first: step, last: step, mean: latest(`validation_${prefix}${group}/lead_${step}`) })).filter(point => isNumber(point.mean)),
    })),
  });
  const columns = sets.map(([label, prefix]) => [label, name => metricFormat(name)(latest(`validation_${prefix}${name}`))]);
  names.sort((a, b) => a.split("/").length - b.split("/").length || a.localeCompare(b, "en", { numeric: true }));
  return section("metrics", "Metrics at the latest validation", html("div.grid",
    card("All metrics", null, table([["Metric", metricName, "text"], ...columns], names, 8)),
    [...leads].slice(0, MOST_METRIC_CHARTS).map(byLead)));
}

function rankCards() {
  const other = rank => Math.max(0, rank.iteration_ms - rank.etl_ms - rank.compute_ms - rank.sync_ms);
  const parts = [...PHASES, ["grey", "Other", other]];
  const longest = run.ranks.reduce((most, rank) => Math.max(most, rank.iteration_ms), 0);
  const isFew = run.ranks.length <= MOST_RANKS_IN_A_TABLE;
  const work = rank => rank.etl_ms + rank.compute_ms;
  const ifAny = (heading, field, format) => run.ranks.some(rank => rank[field] > 0) && [heading, rank => format(rank[field])];
  const identity = [
    ["Rank", rank => `${rank.rank}`],
    new Set(run.ranks.map(rank => rank.host).filter(Boolean)).size > 1 && ["Host", rank => rank.host || "–", "text"],
  ].filter(Boolean);
  const columns = [
    ...identity,
    ["", rank => bar(parts.map(([color, , value]) => [color, value(rank) / longest])), "wide"],
    ...PHASES.map(([, label, value]) => [label, rank => milliseconds(value(rank))]),
    ["Iteration", rank => milliseconds(rank.iteration_ms)],
    ["Samples/s", rank => figure((1000 * rank.samples) / rank.iteration_ms)],
    ifAny("Sent a step", "sent_bytes", bytes),
    ifAny("Peak memory", "peak_memory_bytes", bytes),
  ].filter(Boolean);
  const stalled = run.ranks.filter(rank => rank.slowest).sort((a, b) => b.slowest[0] - a.slowest[0]).slice(0, MOST_SLOW_STEPS);
  const steps = stalled.length > 0 && having({ id: "slowest-steps" }, card("The slowest single steps", null,
    table([...identity, ["At iteration", rank => count(rank.slowest[1])], ["ETL and compute, ms", rank => milliseconds(rank.slowest[0])],
      ["Its mean, ms", rank => milliseconds(work(rank))]], stalled, Infinity),
    note("Each rank's slowest, without the first iterations of a job.")));
  return [having({ id: "ranks" }, card("Each rank, in ms per iteration", parts.map(([color, label]) => key(color, label)),
    !isFew && [rankChart(run.ranks, parts, work), note("The ranks with the most ETL and compute, which the others wait for:")],
    table(columns, isFew ? run.ranks : run.ranks.slice().sort((a, b) => work(b) - work(a)), isFew ? Infinity : 5),
    note("ETL is waiting for data. Sync is split into the wait for slower ranks and the transfer itself. ",
      run.ranks_since > 0 && `These are means since iteration ${count(run.ranks_since)}, where the rank count changed. `,
      run.ranks_are_sampled && `Ranks above ${run.curve_rank} are averaged over evenly spread stretches of the run.`))), steps];
}

function speedSection() {
  const throughput = [{ label: "all ranks", color: "blue", points: curve("samples_per_second"), band: true }];
  const phases = PHASES.map(([color, label, , name]) => ({ label, color, points: curve(name) }));
  return run.ranks.length > 0 && section("speed", "Speed", html("div.stack",
    html("div.grid",
      chart("Throughput", "samples per second", throughput, { fromZero: true }),
      chart(`An iteration on rank ${run.curve_rank}`, "ms", phases, { fromZero: true })),
    rankCards()));
}

function opsSection(profile) {
  if (!profile) {
    return section("ops", "Ops", note("Train with ", html("code", "--profile"), " to see the time of each op and layer."));
  }
  const largest = rows => rows.reduce((most, row) => Math.max(most, row.share ?? 0), 0);
  const layer = ["Layer", row => [row.layer, row.kind ? html("span.soft", ` ${row.kind}`) : null], "text"];
  const times = rows => [
    ["Share", row => percent(row.share)],
    ["", row => bar([["blue", row.share / largest(rows)]]), "share"],
    ["Calls", row => count(row.calls)],
    ["Total ms", row => milliseconds(row.total_ms)],
    ["Mean ms", row => milliseconds(row.mean_ms)],
    ["GFLOP/s", row => figure(row.gflops)],
    ["GB/s", row => figure(row.gb_per_s)],
    ["Of peak", row => percent(row.of_peak)],
  ];
  const op = ["Op", row => [row.op, row.slow_path ? html("span.warn", ` slow path: ${row.slow_path}`) : null], "text"];
  return section("ops", "Ops",
    html("p", `Means over the ranks, in ${plural(profile.iterations, "profiled iteration")}. The ops add up to ${percent(profile.coverage)} of compute time.`,
      isNumber(profile.peak_gflops) && ` A rank's measured peaks are ${figure(profile.peak_gflops)} GFLOP/s and ${figure(profile.peak_gb_per_s)} GB/s.`),
    html("div.stack",
      card("By op", null, table([op, layer, ["Pass", row => row.pass, "text"], ...times(profile.ops)], profile.ops, 10),
        profile.left_out > 0 && note(`${plural(profile.left_out, "shorter row")} of profile/ops.json are left out.`)),
      profile.layers.length > 0 && card("By layer", null, table([layer, ...times(profile.layers)], profile.layers, 6))));
}

function setupSection() {
  const { start } = run;
  const known = (label, value) => Boolean(value) && value !== "–" && [html("dt", label), html("dd", `${value}`)];
  const device = [start.backend, start.gpu, start.vector_level, start.threads && `${plural(start.threads, "thread")} a rank`];
  return section("setup", "Set-up", html("div.card",
    html("dl",
      known("Parameters", count(start.parameters)),
      known("Training samples", count(start.train_samples)),
      known("Batch size", count(start.batch_size)),
      known("Ranks", start.ranks && `${count(start.ranks)} on ${plural(start.nodes, "node")}`),
      known("Device", device.filter(Boolean).join(", ")),
      known("Jobs", run.jobs > 1 && count(run.jobs)),
      known("Tutti", start.version)),
    run.run_file ? html("details", html("summary", "Run file"), html("pre", run.run_file)) : null));
}

const hasFindings = run.findings?.length > 0;
show(run.name, run.made, [
  html("header", verdict(), run.notes.map(text => html("p.warn", `Note: ${text}.`)), tiles()),
  learningFindingsSection(),
  learningSection(),
  metricsSection(),
  scoresSections(run.scores),
  hasFindings && findingsSection(),
  speedSection(),
  opsSection(run.profile),
  !hasFindings && findingsSection(),
  setupSection(),
]);

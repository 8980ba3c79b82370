// The page, from top to bottom.

const MOST_RANKS_IN_A_TABLE = 16;

const run = JSON.parse(document.getElementById("data").textContent);
const hasEnded = run.status !== "running" && run.status !== "unfinished";

function curve(name, factor = 1) {
  const points = (run.curves[name]?.points ?? []).filter(point => point.every(isNumber));
  return points
    .map(([first, last, mean, low = mean, high = mean]) => ({ first, last, mean: factor * mean, low: factor * low, high: factor * high }))
    .sort((a, b) => a.first - b.first);
}

const latest = name => run.curves[name]?.latest;
const overall = name => run.curves[name]?.mean;
const overRanks = value => sum(run.ranks.map(rank => value(rank) || 0));

const PHASES = [
  ["orange", "ETL", rank => rank.etl_ms, "etl_ms"],
  ["blue", "Compute", rank => rank.compute_ms, "compute_ms"],
  ["purple", "Wait", rank => rank.wait_ms, "wait_ms"],
  ["green", "Transfer", rank => Math.max(0, rank.sync_ms - rank.wait_ms), "transfer_ms"],
];

// The loss of all ranks is known only where they average, which may be too seldom for a curve.
const showsAveraged = curve("averaged_score").length >= Math.min(10, curve("score").length);
const trainingLoss = showsAveraged ? "averaged_score" : "score";

function verdict() {
  const planned = run.start.planned_iterations;
  const reached = `iteration ${count(run.iteration)}${planned ? ` of ${count(planned)}` : ""}`;
  const length = `${plural(run.iteration, "iteration")}${run.epoch ? ` (${plural(run.epoch, "epoch")})` : ""}`;
  const secondsLeft = ((planned - run.iteration) * overall("iteration_ms")) / 1000;
  const [tone, badge, sentence] = {
    complete: ["good", "Finished", `Finished ${length}`],
    stopped_early: ["good", "Stopped early", `Stopped early at ${reached}, as validation no longer improved`],
    interrupted: ["warn", "Interrupted", `Interrupted at ${reached}, with a checkpoint to go on from`],
    running: ["busy", "Running", `Running: at ${reached}${secondsLeft > 0 ? `, with about ${duration(secondsLeft)} of steps left` : ""}`],
    unfinished: ["bad", "Unfinished", `The metrics stop at ${reached}: the job failed or was killed, or its files are cut short`],
  }[run.status];
  const accuracy = latest("validation_accuracy");
  const result = !run.last_validation_is_finite ? " The last validation loss is not a finite number."
    : isNumber(accuracy) ? ` Validation accuracy is ${percent(accuracy)}.`
    : isNumber(latest("validation_loss")) && ` Validation loss is ${figure(latest("validation_loss"))}.`;
  const top = run.findings?.[0];
  const speed = top
    ? [" ", having({ href: "#findings", class: "warn" }, html("a", `${plural(run.findings.length, "finding")} on speed`)),
       `, led by ${top.check}${top.gain > 0 ? ` (${gainText(top.gain)} if fixed)` : ""}.`]
    : hasEnded && run.findings && " The doctor's checks found nothing to fix.";
  return [
    html("div.row", html("h1", run.name), html(`span.badge.${tone}`, badge)),
    having({ id: "verdict" }, html("p", `${sentence}.`, result, speed)),
    run.non_finite > 0 &&
      html("p.bad", `${plural(run.non_finite, "iteration")} met NaN or infinity, first at iteration ${count(run.first_non_finite)}.`),
  ];
}

const gainText = gain => (gain >= 1 ? `about ${(1 + gain).toFixed(1)} times as fast` : `about ${Math.round(100 * gain)}% faster`);

function tiles() {
  const tile = (label, value, format, remark) =>
    isNumber(value) && html("div.card", html("span.soft", label), html("b", format(value)), html("span.note", remark));
  const scored = (label, name, format, field) => {
    const sign = field === "high" ? 1 : -1;
    const best = curve(name).reduce((a, b) => (!a || sign * b[field] > sign * a[field] ? b : a), null);
    if (!best) return null;
    const where = `${best.first === best.last ? "at" : "near"} iteration ${count(middle(best))}`;
    const isBest = format(best[field]) === format(latest(name));
    return tile(label, latest(name), format, isBest ? "the best of the run" : `best: ${format(best[field])} ${where}`);
  };
  const share = value => overRanks(value) / overRanks(rank => rank.iteration_ms);
  const recent = curve(trainingLoss).filter(point => point.last >= 0.95 * run.curves[trainingLoss].points.at(-1)[1]);
  return html("div.tiles",
    scored("Validation accuracy", "validation_accuracy", percent, "high"),
    scored("Validation loss", "validation_loss", figure, "low") ||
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
  return section("findings", "Findings", html("div.stack", run.findings?.map(findingCard)),
    note(state, run.findings && !hasEnded && " Some checks run only when a job ends.",
      " ", html("code", "tutti doctor RUN.yaml"), " makes a fuller trial, and tries the fixes."));
}

function chart(title, unit, lines, options = {}) {
  const marks = run.resumed_from.map(iteration => ({ iteration, color: "grey" }));
  if (run.non_finite > 0) marks.push({ iteration: run.first_non_finite, color: "red" });
  return lineChart({ title, unit, lines, end: Math.max(1, run.iteration), marks, ...options });
}

function learningSection() {
  const validation = (label, name, factor, color = "orange") => ({ label, color, points: curve(name, factor), dots: true });
  const single = (label, name, color) => [{ label, color, points: curve(name) }];
  const lossChart = (title, label, training, validated) => {
    const means = curve(training).map(point => point.mean);
    return chart(title, "loss", [{ label, color: "blue", points: curve(training), band: true }, validation("validation", validated)],
      { log: Math.min(...means) > 0 && Math.max(...means) > 8 * Math.min(...means) });
  };
  const lossNames = [...new Set(Object.keys(run.curves).map(name => name.match(/^(?:validation_)?loss\/(.+)$/s)?.[1]).filter(Boolean))];
  const charts = [
    lossChart("Loss", showsAveraged ? "training" : `training, rank ${run.curve_rank}`, trainingLoss, "validation_loss"),
    ...lossNames.map(name => lossChart(`Loss: ${name}`, "training", `loss/${name}`, `validation_loss/${name}`)),
    chart("Accuracy", "percent", [validation("validation", "validation_accuracy", 100), validation("mean IoU", "validation_mean_iou", 100, "green")]),
    chart("Perplexity", "perplexity", [validation("validation", "validation_perplexity")]),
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

function ranksCard() {
  const other = rank => Math.max(0, rank.iteration_ms - rank.etl_ms - rank.compute_ms - rank.sync_ms);
  const parts = [...PHASES, ["grey", "Other", other]];
  const longest = run.ranks.reduce((most, rank) => Math.max(most, rank.iteration_ms), 0);
  const isFew = run.ranks.length <= MOST_RANKS_IN_A_TABLE;
  const work = rank => rank.etl_ms + rank.compute_ms;
  const ifAny = (heading, field, format) => run.ranks.some(rank => rank[field] > 0) && [heading, rank => format(rank[field])];
  const columns = [
    ["Rank", rank => `${rank.rank}`],
    new Set(run.ranks.map(rank => rank.host).filter(Boolean)).size > 1 && ["Host", rank => rank.host || "–", "text"],
    ["", rank => bar(parts.map(([color, , value]) => [color, value(rank) / longest])), "wide"],
    ...PHASES.map(([, label, value]) => [label, rank => milliseconds(value(rank))]),
    ["Iteration", rank => milliseconds(rank.iteration_ms)],
    ["Samples/s", rank => figure((1000 * rank.samples) / rank.iteration_ms)],
    ifAny("Sent a step", "sent_bytes", bytes),
    ifAny("Peak memory", "peak_memory_bytes", bytes),
  ].filter(Boolean);
  return card("Each rank, in ms per iteration", parts.map(([color, label]) => key(color, label)),
    !isFew && [rankChart(run.ranks, parts), note("The ranks with the most ETL and compute, which the others wait for:")],
    table(columns, isFew ? run.ranks : run.ranks.slice().sort((a, b) => work(b) - work(a)), isFew ? Infinity : 5),
    note("ETL is waiting for data. Sync is split into the wait for slower ranks and the transfer itself. ",
      run.ranks_since > 0 && `These are means since iteration ${count(run.ranks_since)}, where the rank count changed. `,
      run.ranks_are_sampled && `Ranks above ${run.curve_rank} are averaged over evenly spread stretches of the run.`));
}

function speedSection() {
  const throughput = [{ label: "all ranks", color: "blue", points: curve("samples_per_second"), band: true }];
  const phases = PHASES.map(([color, label, , name]) => ({ label, color, points: curve(name) }));
  return run.ranks.length > 0 && section("speed", "Speed", html("div.stack",
    html("div.grid",
      chart("Throughput", "samples per second", throughput, { fromZero: true }),
      chart(`An iteration on rank ${run.curve_rank}`, "ms", phases, { fromZero: true })),
    ranksCard()));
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

document.title = `${run.name} – Tutti report`;
const hasFindings = run.findings?.length > 0;
fill(document.querySelector("main"), {}, [
  html("header", verdict(), run.notes.map(text => html("p.warn", `Note: ${text}.`)), tiles()),
  hasFindings && findingsSection(),
  learningSection(),
  speedSection(),
  scoresSections(run.scores),
  opsSection(run.profile),
  !hasFindings && findingsSection(),
  setupSection(),
  html("footer.note", `Made by tutti report on ${run.made}. The page is a snapshot, and needs no network.`),
]);
const drawPlots = () => plots.forEach(holder => holder.redraw());
addEventListener("resize", drawPlots);
drawPlots();

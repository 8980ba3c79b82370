// The page that compares runs. They come in the order of their best scores.

const MOST_METRIC_COLUMNS = 4;

const { runs, curve: yardstick, differences, notes, made } = JSON.parse(document.getElementById("data").textContent);
const haveOwnNames = new Set(runs.map(run => run.name)).size === runs.length;
const nameOf = run => (haveOwnNames ? run.name : run.folder);
const charted = runs.slice(0, LINE_COLORS.length);
const labelled = run => (charted.includes(run) ? key(LINE_COLORS[runs.indexOf(run)], nameOf(run)) : nameOf(run));
const format = metricFormat(yardstick);
const fullName = name => `${name.startsWith("validation_") ? "validation " : ""}${metricName(name)}`;
const otherMetrics = [...new Set(runs.flatMap(run => Object.keys(run.curves)))]
  .filter(name => name.startsWith("validation_") && !name.includes("/") && name !== yardstick).slice(0, MOST_METRIC_COLUMNS);

function verdict() {
  const [first, second] = runs.filter(run => run.lead);
  if (!first) return `No run has a finite ${fullName(yardstick)}.`;
  const rest = !second ? ""
    : second.lead.best === first.lead.best ? ` ${nameOf(second)} does as well.` : ` Next is ${nameOf(second)}, with ${format(second.lead.best)}.`;
  return `${nameOf(first)} has the best ${fullName(yardstick)}: ${format(first.lead.best)} ${whereIs(first.lead)}.${rest}`;
}

function resultsSection() {
  const columns = [
    ["Run", labelled, "text"],
    [`Best ${metricName(yardstick)}`, run => html("b", format(run.lead?.best))],
    ...[yardstick, ...otherMetrics].map(name => [`Latest ${metricName(name)}`, run => metricFormat(name)(run.curves[name]?.latest)]),
    ["Iterations", run => count(run.iteration)],
    ["Samples/s", run => figure(run.curves.samples_per_second?.mean)],
    ["Status", run => statusBadge(run.status)],
    runs.some(run => run.findings.length > 0) && ["Findings", run => html("span.bad", run.findings.join(". ")), "long"],
  ].filter(Boolean);
  return section("results", "Results", html("div.card", table(columns, runs, 20)));
}

// The longer of the two lists runs down the page.
function settingsSection() {
  const { rows } = differences;
  const valueOf = (row, run) => row.values[runs.indexOf(run)] || "–";
  const body = rows.length === 0 ? html("p", "The run files differ only in their output folders.")
    : rows.length <= runs.length ? table([["Run", labelled, "text"], ...rows.map(row => [row.key, run => valueOf(row, run), "long"])], runs, 20)
    : table([["Key", row => row.key, "long"], ...runs.map(run => [labelled(run), row => valueOf(row, run), "long"])], rows, 20);
  return section("settings", "Settings that differ", html("div.card", body,
    differences.count > rows.length && note(`${plural(differences.count - rows.length, "more key")} differ.`)));
}

function curvesSection() {
  const end = Math.max(...charted.map(run => run.iteration));
  const chart = (title, unit, curveOf, options = {}) => {
    const lines = charted.map((run, index) => ({
      label: nameOf(run), color: LINE_COLORS[index], points: pointsOf(run, curveOf(run), unit === "percent" ? 100 : 1), dots: curveOf(run).startsWith("validation_"),
    }));
    // A run that diverged would flatten the others.
    const means = lines.flatMap(line => line.points.map(point => point.mean));
    const log = unit !== "percent" && Math.min(...means) > 0 && Math.max(...means) > 8 * Math.min(...means);
    return lineChart({ title, unit, lines, end, marks: [], log, ...options });
  };
  const metrics = [yardstick, ...otherMetrics].filter(name => name.startsWith("validation_"));
  const charts = [
    ...metrics.map(name => chart(capitalised(fullName(name)), metricFormat(name) === percent ? "percent" : metricName(name), () => name)),
    chart("Training loss", "loss", run => run.training_loss),
    chart("Learning rate", "learning rate", () => "lr"),
  ].filter(Boolean);
  return section("learning", "Learning", html(`div.grid${charts.length === 4 ? ".pairs" : ""}`, charts),
    runs.length > charted.length && note(`The charts show the best ${charted.length} runs.`));
}

show(plural(runs.length, "run"), made, [
  html("header", html("h1", `${plural(runs.length, "run")} compared`), having({ id: "verdict" }, html("p", verdict())),
    notes.map(text => html("p.warn", `Note: ${text}.`))),
  resultsSection(),
  settingsSection(),
  curvesSection(),
]);

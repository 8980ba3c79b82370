// How the weights do on the validation set: their scores, the confusion matrix, and where they err most.

const MOST_CLASSES_IN_A_TABLE = 30;

// From 0 to 1. The root makes a few errors visible beside a full diagonal.
const depth = (samples, row) => Math.sqrt(Math.min(1, samples / row.support)) || 0;

function describeCell(row, column, samples) {
  const share = `${count(samples)} of ${count(row.support)} (${percent(samples / row.support)})`;
  return [share, `true: ${row.name}`, `predicted: ${column.name}`];
}

function matrixTable(classes, samplesAt) {
  const isShort = classes.every(({ name }) => name.length <= 3);
  const cell = (row, i, column, j) => {
    const samples = samplesAt(i, j);
    const shade = depth(samples, row);
    const style = `background: color-mix(in srgb, ${paint(i === j ? "blue" : "orange")} ${100 * shade}%, var(--page))`;
    const node = having({ style }, html(shade > 0.75 ? "td.strong" : "td", samples > 0 && count(samples)));
    return explainOnHover(node, () => describeCell(row, column, samples));
  };
  const heading = (name, content) => having({ title: name }, html("th", content));
  return html("div.scroll", html("table.matrix",
    html("thead", html("tr", html("th"), classes.map(({ name }) => heading(name, isShort ? name : html("span.upright", name))))),
    html("tbody", classes.map((row, i) =>
      html("tr", heading(row.name, row.name), classes.map((column, j) => cell(row, i, column, j)))))));
}

function matrixPicture(classes, cells, samplesAt) {
  const canvas = having({ width: classes.length, height: classes.length }, html("canvas"));
  const context = canvas.getContext("2d");
  for (const [i, j, samples] of cells) {
    context.fillStyle = i === j ? "#3b82dd" : "#e5791f"; // legible on light and on dark
    context.globalAlpha = depth(samples, classes[i]);
    context.fillRect(j, i, 1, 1);
  }
  if (classes.length > 360) canvas.style.imageRendering = "auto"; // or whole rows would be dropped
  return explainOnHover(canvas, (x, y) => {
    const [i, j] = [Math.floor(y * classes.length), Math.floor(x * classes.length)];
    return describeCell(classes[i], classes[j], samplesAt(i, j));
  });
}

function matrixCard({ matrix, class_count: classCount }) {
  const { classes, cells } = matrix;
  const byPlace = new Map(cells.map(([i, j, samples]) => [i * classes.length + j, samples]));
  const samplesAt = (i, j) => byPlace.get(i * classes.length + j) ?? 0;
  const isTable = classes.length <= MOST_CLASSES_IN_A_TABLE;
  const node = card("Confusion matrix", [key("blue", "right"), key("orange", "wrong")],
    isTable ? matrixTable(classes, samplesAt) : matrixPicture(classes, cells, samplesAt),
    note("Rows are true classes and columns are predictions. Shading is the share of the row.",
      classes.length < classCount && ` These are the ${count(classes.length)} most confused of ${count(classCount)} classes.`,
      matrix.is_partial && " Only the largest counts are shown."));
  if (isTable && classes.length > 11) node.classList.add("span");
  return node;
}

function classCards(scores) {
  const name = ["Class", row => row.name, "text"];
  const rates = ["precision", "recall"].map(field => [field[0].toUpperCase() + field.slice(1), row => percent(row[field])]);
  const overlaps = scores.kind !== "mask" ? [["F1", row => row.f1.toFixed(3)]]
    : [["Dice", row => row.f1.toFixed(3)], ["IoU", row => (row.f1 / (2 - row.f1)).toFixed(3)]];
  const confusions = [
    ["True", pair => pair.label, "text"],
    ["Predicted", pair => pair.prediction, "text"],
    ["Count", pair => count(pair.count)],
    ["Of the class", pair => percent(pair.count / pair.support)],
  ];
  return [
    scores.matrix && matrixCard(scores),
    html("div.stack",
      card("Scores by class, the weakest first", null,
        table([name, ["Targets", row => count(row.support)], ...rates, ...overlaps], scores.weakest, 6),
        scores.kind === "mask" && note("Over the pixels of all samples together.")),
      scores.confused.length > 0 && card("Commonest mistakes", null, table(confusions, scores.confused, 5))),
  ];
}

function figuresOf(scores) {
  const names = { accuracy: "accuracy", macro_f1: "macro F1", loss: "loss", mse: "MSE", mae: "MAE", r2: "R²" };
  const figures = Object.entries(names)
    .filter(([field]) => field in scores)
    .map(([field, name]) => `${name} ${(field === "accuracy" ? percent : figure)(scores[field])}`);
  return figures.join(", ") || "no targets that count";
}

// With several losses, the first section has only their total, and each gets one of its own.
function scoresSections(scores) {
  const heading = "Validation in detail";
  if (!scores) return null;
  if (scores.problem) return section("scores", heading, note(`Not scored: ${scores.problem}`));
  const weights = scores.iteration > 0 ? `The checkpoint at iteration ${count(scores.iteration)}` : "The final weights";
  const samples = scores.samples < scores.available_samples
    ? `${count(scores.samples)} of the ${count(scores.available_samples)} samples`
    : plural(scores.samples, "sample");
  const details = ofLoss => [
    ofLoss.guess && note(`A captured loss does not say what it compares. The output '${ofLoss.guess.output}' is taken as it is for a prediction of the field '${ofLoss.guess.field}'.`),
    ofLoss.why_no_outputs ? note(`The captured model's outputs are not shown: ${ofLoss.why_no_outputs}.`) : null,
    html("div.stack", ofLoss.weakest && html("div.grid", classCards(ofLoss)), residualCards(ofLoss), exampleCards(ofLoss)),
  ];
  const hasFigures = Object.keys(scores.losses).length === 0 || "loss" in scores;
  return [
    section("scores", heading, html("p", `${weights}, on ${samples}${hasFigures ? `: ${figuresOf(scores)}` : ""}. The data is from ${scores.data}.`), details(scores)),
    Object.entries(scores.losses).map(([name, ofLoss], index) =>
      section(`scores-${index}`, `Validation of ${name}`, html("p", `On the same samples: ${figuresOf(ofLoss)}.`), details(ofLoss))),
  ];
}

// What the report on a run and the comparison of several say alike.

const LINE_COLORS = ["blue", "orange", "green", "purple", "red", "teal", "pink", "olive", "brown", "grey"];
const METRIC_NAMES = new Map(Object.entries({
  mean_iou: "mean IoU", rmse: "RMSE", mae: "MAE", relative_l2: "relative L2", dice: "Dice", iou: "IoU", roc_auc: "ROC AUC",
  averaged_score: "training loss", score: "training loss",
}));

// These take a curve's name, with or without "validation_".
const metricName = name => name.replace(/^validation_/, "").replace(/^[^/]+/s, first => METRIC_NAMES.get(first) ?? first);
const metricFormat = name => (/(^|^validation_|\/)(accuracy|mean_iou)$/.test(name) ? percent : figure);

function pointsOf(run, name, factor = 1) {
  const points = (run.curves[name]?.points ?? []).filter(point => point.every(isNumber));
  return points
    .map(([first, last, mean, low = mean, high = mean]) => ({ first, last, mean: factor * mean, low: factor * low, high: factor * high }))
    .sort((a, b) => a.first - b.first);
}

const whereIs = point => `${point.first === point.last ? "at" : "near"} iteration ${count(middle(point))}`;

function statusBadge(status) {
  const [tone, text] = {
    complete: ["good", "Finished"],
    stopped_early: ["good", "Stopped early"],
    interrupted: ["warn", "Interrupted"],
    running: ["busy", "Running"],
    unfinished: ["bad", "Unfinished"],
  }[status];
  return html(`span.badge.${tone}`, text);
}

// A regression's errors: predicted against true, the residuals, and the predictions that it has to beat.

const HISTOGRAM_BINS = 30;

const spanOf = values => [Math.min(...values), Math.max(...values)];

// Its ticks thin out where the chart is narrow.
function acrossAxis(low, high, width) {
  const axis = linearAxis(low, high);
  const longest = Math.max(...axis.ticks.map(tick => tickText(tick, axis.ticks).length));
  const every = Math.ceil((axis.ticks.length * (7 * longest + 8)) / (width - MARGIN.left));
  return { ...axis, ticks: axis.ticks.filter((_, index) => index % every === 0) };
}

// `guide` takes the axes, and gives the line on which perfect predictions would lie.
function scatter(points, { x, y, xLabel, yLabel, xSpan, ySpan, guide }, width) {
  const [across, up] = [acrossAxis(...xSpan, width), linearAxis(...ySpan)];
  const axes = frame(width, across, up, xLabel, yLabel);
  explainOnHover(axes.area, (right, down) => {
    const distance = point => Math.hypot(across.place(x(point)) - right, 1 - up.place(y(point)) - down);
    const point = points.reduce((best, other) => (distance(other) < distance(best) ? other : best));
    return [`true: ${figure(point.truth)}`, `predicted: ${figure(point.predicted)}`, `residual: ${figure(point.residual)}`];
  });
  const dots = points.map(point => svg("circle", { cx: axes.x(x(point)), cy: axes.y(y(point)), r: 2.2 }));
  return fill(axes.node, {}, [
    svg("g", { fill: paint("blue"), "fill-opacity": points.length > 200 ? 0.35 : 0.7 }, dots),
    svg("path", { d: guide(axes), stroke: paint("orange"), "stroke-dasharray": "4 3" }),
    axes.area,
  ]);
}

function histogram(residuals, reach, width) {
  const counts = Array(HISTOGRAM_BINS).fill(0);
  const edge = bin => reach * ((2 * bin) / HISTOGRAM_BINS - 1);
  for (const residual of residuals) ++counts[Math.min(HISTOGRAM_BINS - 1, Math.floor(((residual / reach + 1) * HISTOGRAM_BINS) / 2))];
  const share = bin => (100 * counts[bin]) / residuals.length;
  const axes = frame(width, acrossAxis(-reach, reach, width), linearAxis(0, Math.max(...counts.map((_, bin) => share(bin)))), "predicted − true", "percent");
  const bars = counts.map((_, bin) => `M${axes.x(edge(bin))},${axes.y(0)}V${axes.y(share(bin))}H${axes.x(edge(bin + 1))}V${axes.y(0)}Z`);
  return fill(axes.node, {}, [
    svg("path", { d: bars.join(""), fill: paint("blue"), stroke: paint("card") }),
    svg("path", { d: axes.upright(0), stroke: paint("orange"), "stroke-dasharray": "4 3" }),
  ]);
}

const RESIDUAL_CHARTS = {
  "Predicted against true": (points, _, width) => {
    const span = spanOf(points.flatMap(point => [point.truth, point.predicted]));
    const guide = ({ x, y }) => `M${span.map(end => `${x(end)},${y(end)}`).join("L")}`;
    return scatter(points, { x: point => point.truth, y: point => point.predicted, xLabel: "true", yLabel: "predicted", xSpan: span, ySpan: span, guide }, width);
  },
  "Residuals": (points, reach, width) => {
    const guide = ({ x, y }) => `M${x(-Infinity)},${y(0)}H${x(Infinity)}`;
    const xSpan = spanOf(points.map(point => point.predicted));
    return scatter(points, { x: point => point.predicted, y: point => point.residual, xLabel: "predicted", yLabel: "predicted − true", xSpan, ySpan: [-reach, reach], guide }, width);
  },
  "Spread of the residuals": (points, reach, width) => histogram(points.map(point => point.residual), reach, width),
};

function baselinesCard({ quantities, has_earlier_step: hasEarlierStep }) {
  const rival = (heading, field) => quantities.some(each => field in each) &&
    [heading, each => html(each.rmse >= each[field] ? "span.bad" : "span", figure(each[field]))];
  const columns = [
    ["Quantity", each => each.name || "all values", "text"],
    ["RMSE", each => html("b", figure(each.rmse))],
    ["Bias", each => figure(each.bias)],
    rival("RMSE of the mean", "rmse_of_mean"),
    rival(hasEarlierStep ? "RMSE of the last state" : "RMSE of the input", "rmse_of_last_state"),
  ].filter(Boolean);
  return having({ class: "card errors" }, card("Errors in the files' units", null, table(columns, quantities, 8),
    note("The last columns are for predictions that need no model. The mean is that of each position over these samples. Red beats the model.")));
}

function residualCards(scores) {
  const plotted = (scores.quantities ?? []).filter(each => each.points?.some(point => point.every(isNumber)));
  if (plotted.length === 0) return null;
  const choice = having({ "aria-label": "Quantity" }, html("select", plotted.map(each => html("option", each.name))));
  const holders = Object.values(RESIDUAL_CHARTS).map(draw => plot(width => {
    const points = plotted[choice.selectedIndex].points.filter(point => point.every(isNumber))
      .map(([truth, residual]) => ({ truth, residual, predicted: truth + residual }));
    return draw(points, Math.max(...points.map(point => Math.abs(point.residual))) || 1, width);
  }));
  choice.onchange = () => holders.forEach(holder => holder.redraw());
  return [
    baselinesCard(scores),
    plotted.length > 1 && html("div.row", html("span.soft", "The charts show"), choice),
    html("div.grid.residuals", Object.keys(RESIDUAL_CHARTS).map((title, index) => card(title, null, holders[index]))),
  ];
}

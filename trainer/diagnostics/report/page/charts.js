// Charts in SVG, drawn at the width that they are shown at, so that their text keeps its size.

const MARGIN = { left: 62, right: 14, top: 8, bottom: 36 };
const HEIGHT = 220;

function roundStep(span, ticks) {
  const power = 10 ** Math.floor(Math.log10(span / ticks));
  return power * ([1, 2, 5].find(factor => factor * power * ticks >= span) ?? 10);
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: Math.min(length, 20) }, (_, index) => +((first + index) * step).toPrecision(12));
}

// An axis has its ticks, and places a value from 0 to 1.
function linearAxis(low, high) {
  if (high - low <= 1e-9 * Math.abs(high)) [low, high] = [low - Math.abs(low) / 10, high + (Math.abs(high) / 10 || 1)];
  const step = roundStep(high - low, 5);
  [low, high] = [Math.floor(low / step + 1e-9) * step, Math.ceil(high / step - 1e-9) * step];
  return { ticks: multiples(step, low, high), place: value => (value - low) / (high - low) };
}

function logAxis(low, high) {
  const [from, to] = [Math.log10(low) - 0.02, Math.log10(high) + 0.02];
  const inside = value => Math.log10(value) >= from && Math.log10(value) <= to;
  const decades = multiples(Math.ceil((to - from) / 6), Math.floor(from), to);
  const factors = to - from > 2.5 ? [1] : to - from > 1.4 ? [1, 2, 5] : [1, 2, 3, 5, 7];
  let ticks = decades.flatMap(power => factors.map(factor => +`${factor}e${power}`));
  if (ticks.filter(inside).length < 3) ticks = linearAxis(10 ** from, 10 ** to).ticks;
  return { ticks: ticks.filter(inside), place: value => (Math.log10(Math.max(value, 0)) - from) / (to - from) };
}

function countingAxis(low, high, width) {
  const step = Math.max(1, roundStep(high - low, Math.max(2, width / 70)));
  return { ticks: multiples(step, low, high), place: value => (value - low) / (high - low) };
}

// One notation for all of an axis's ticks.
function tickText(value, ticks) {
  const sizes = ticks.map(Math.abs).filter(Boolean);
  if (value !== 0 && (Math.min(...sizes) < 1e-4 || Math.max(...sizes) >= 1e12)) return value.toExponential();
  const notation = Math.max(...sizes) >= 1e5 ? "compact" : "standard";
  return value.toLocaleString("en-US", { notation, maximumSignificantDigits: 6 });
}

// The axes, and functions from values to pixels. Values off the scale stay on its edge.
function frame(width, across, up, xLabel, yLabel) {
  const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, HEIGHT - MARGIN.bottom];
  const clamp = place => Math.max(0, Math.min(place || 0, 1));
  const x = value => +(left + clamp(across.place(value)) * (right - left)).toFixed(2);
  const y = value => +(bottom - clamp(up.place(value)) * (bottom - top)).toFixed(1);
  const label = (text, attributes) => svg("text", { "text-anchor": "middle", ...attributes }, text);
  const node = svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": `${yLabel} by ${xLabel}` },
    up.ticks.map(tick => [
      svg("path", { d: `M${left},${y(tick)}H${right}`, stroke: paint("rule") }),
      label(tickText(tick, up.ticks), { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }),
    ]),
    across.ticks.map(tick => [
      svg("path", { d: `M${x(tick)},${bottom}v4`, stroke: paint("grey") }),
      label(tickText(tick, across.ticks), { x: x(tick), y: bottom + 16 }),
    ]),
    svg("path", { d: `M${left},${bottom}H${right}`, stroke: paint("grey") }),
    label(xLabel, { x: (left + right) / 2, y: HEIGHT - 2 }),
    label(yLabel.length > 26 ? `${yLabel.slice(0, 25)}…` : yLabel, { transform: `translate(7,${(top + bottom) / 2}) rotate(-90)` }));
  const area = svg("rect", { x: left, y: top, width: Math.max(0, right - left), height: bottom - top, fill: "transparent" });
  return { node, area, x, y, upright: value => `M${x(value)},${top}V${bottom}` };
}

const plots = [];

// The place for a chart, which `draw` makes for a given width.
function plot(draw) {
  const holder = html("div.plot");
  holder.redraw = () => holder.replaceChildren(draw(holder.clientWidth || 340));
  plots.push(holder);
  return holder;
}

function show(title, made, parts) {
  document.title = `${title} – Tutti report`;
  fill(document.querySelector("main"), {}, [parts, html("footer.note", `Made by tutti report on ${made}. The page is a snapshot, and needs no network.`)]);
  const drawPlots = () => plots.forEach(holder => holder.redraw());
  addEventListener("resize", drawPlots);
  drawPlots();
}

const middle = point => (point.first + point.last) / 2;
const nearest = (points, at) =>
  points.reduce((best, point) => (Math.abs(middle(point) - at) < Math.abs(middle(best) - at) ? point : best));

function drawLine({ points, color, dots, band }, { x, y }) {
  const path = (some, field) => some.map(point => `${x(middle(point))},${y(point[field])}`).join("L");
  const outline = () => `M${path(points, "high")}L${path(points.slice().reverse(), "low")}Z`;
  return [
    band && svg("path", { d: outline(), fill: paint(color), opacity: 0.18 }),
    svg("path", { d: `M${path(points, "mean")}`, fill: "none", stroke: paint(color), "stroke-width": dots ? 2 : 1.4, "stroke-linejoin": "round" }),
    points.length <= (dots ? 60 : 12) &&
      points.map(point => svg("circle", { cx: x(middle(point)), cy: y(point.mean), r: 3, fill: paint(color) })),
  ];
}

// A line is {label, color, points, dots, band}. `marks` are {iteration, color}. Null if there is nothing to draw.
function lineChart({ title, unit, lines, end, marks, across = "iteration", fromZero = false, log = false }) {
  lines = lines.filter(line => line.points.length > 0);
  if (lines.length === 0) return null;
  const values = lines.flatMap(line => line.points.map(point => point.mean));
  const positive = values.filter(value => value > 0);
  const useLog = having({ type: "checkbox" }, html("input"));
  useLog.checked = log && positive.length > 0;
  const holder = plot(width => {
    const up = useLog.checked
      ? logAxis(Math.min(...positive), Math.max(...positive))
      : linearAxis(Math.min(...values, fromZero ? 0 : Infinity), Math.max(...values));
    const axes = frame(width, countingAxis(0, end, width - MARGIN.left), up, across, unit);
    const cursor = svg("g", { "pointer-events": "none" });
    explainOnHover(axes.area, place => {
      const found = lines.map(line => nearest(line.points, place * end));
      const here = nearest(found, place * end);
      cursor.replaceChildren(svg("path", { d: axes.upright(middle(here)), stroke: paint("grey") }));
      fill(cursor, {}, found.map((point, index) =>
        svg("circle", { cx: axes.x(middle(point)), cy: axes.y(point.mean), r: 4, fill: paint(lines[index].color), stroke: paint("card") })));
      const span = point => (point.first === point.last ? count(point.first) : `${count(point.first)}–${count(point.last)}`);
      return [`${capitalised(across)} ${span(here)}`, ...found.map((point, index) => [
        key(lines[index].color, `${lines[index].label}: ${figure(point.mean)}`),
        point.low < point.high && html("span.soft", ` (${figure(point.low)} to ${figure(point.high)})`),
        span(point) !== span(here) && html("span.soft", ` at ${span(point)}`),
      ])];
    }).addEventListener("pointerleave", () => cursor.replaceChildren());
    const rules = marks.map(mark => svg("path", { d: axes.upright(mark.iteration), stroke: paint(mark.color), "stroke-dasharray": "3 3" }));
    return fill(axes.node, {}, [rules, lines.map(line => drawLine(line, axes)), cursor, axes.area]);
  });
  useLog.onchange = holder.redraw;
  const keys = html("div.row", lines.map(line => key(line.color, line.label)));
  return card(title, positive.length > 0 && html("label.key", useLog, "log"), keys, holder);
}

// A column for each rank, or where they would be too thin, for the one with the most `work` among its neighbours.
// `parts` are [color, label, the value of a rank].
function rankChart(all, parts, work) {
  const total = (rank, some) => sum(some.map(([, , value]) => value(rank) || 0));
  const end = all.at(-1).rank + 1;
  return plot(width => {
    const together = Math.ceil((3 * end) / width);
    const first = rank => rank.rank - (rank.rank % together);
    const ranks = [...new Map(all.slice().sort((a, b) => work(a) - work(b)).map(rank => [first(rank), rank])).values()];
    const up = linearAxis(0, ranks.reduce((most, rank) => Math.max(most, total(rank, parts)), 0));
    const axes = frame(width, countingAxis(-0.5, end - 0.5, width - MARGIN.left), up, "rank", "ms per iteration");
    const half = width / end > 6 ? 0.42 : 0.5;
    const columns = parts.map(([color], index) => {
      const column = rank => `M${axes.x(first(rank) - half)},${axes.y(total(rank, parts.slice(0, index)))}` +
        `V${axes.y(total(rank, parts.slice(0, index + 1)))}H${axes.x(first(rank) + together - 1 + half)}V${axes.y(total(rank, parts.slice(0, index)))}Z`;
      return svg("path", { d: ranks.map(column).join(""), fill: paint(color) });
    });
    explainOnHover(axes.area, place => {
      const distance = rank => Math.abs(first(rank) + together / 2 - place * end);
      const rank = ranks.reduce((best, other) => (distance(other) < distance(best) ? other : best));
      const lines = parts.map(([color, label, value]) => key(color, `${label}: ${milliseconds(value(rank))} ms`));
      return [`Rank ${rank.rank}${rank.host ? ` on ${rank.host}` : ""}`, ...lines];
    });
    return fill(axes.node, {}, [columns, axes.area]);
  });
}

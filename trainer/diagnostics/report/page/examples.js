// Single samples: the truth, the prediction and the error side by side, and those that the model gets most wrong.

const TOP_LEVEL = 254;
const MISSING = 255;
const MISSING_COLOR = [128, 128, 128];
// Ever lighter, so that it reads in grey and to the colour-blind.
const RAMP = [[20, 14, 60], [40, 80, 150], [30, 150, 145], [140, 205, 90], [252, 240, 150]];
const GREY_RAMP = [[0, 0, 0], [255, 255, 255]];
const SIGNED_RAMP = [[30, 80, 170], [247, 247, 247], [190, 40, 40]];
const BACKGROUND_COLOR = [24, 26, 32];
const CLASS_COLORS = [[36, 104, 196], [232, 126, 24], [20, 150, 95], [205, 50, 60], [139, 87, 198],
  [150, 100, 70], [235, 140, 190], [190, 185, 40], [40, 190, 205], [200, 205, 215]];
const MISTAKES = [["right", BACKGROUND_COLOR], ["missed", [98, 163, 245]], ["false", [247, 110, 110]], ["another class", [250, 220, 90]]];

const rgb = color => `rgb(${color.map(Math.round)})`;
const classColor = label => (label === 0 ? BACKGROUND_COLOR : CLASS_COLORS[(label - 1) % CLASS_COLORS.length]);
const levelsOf = picture => Uint8Array.from(atob(picture.levels), letter => letter.charCodeAt(0));
const valueOf = (picture, level) => (level === MISSING ? NaN : picture.low + ((picture.high - picture.low) * level) / TOP_LEVEL);
const swatch = (color, label) => html("span.key", having({ style: `background: ${rgb(color)}` }, html("i")), label);

function colorOn(ramp, level) {
  const place = (level / TOP_LEVEL) * (ramp.length - 1);
  const below = Math.min(Math.floor(place), ramp.length - 2);
  return ramp[below].map((part, index) => part + (ramp[below + 1][index] - part) * (place - below));
}

// `colorAt` and `describe` take a pixel's index.
function canvasOf({ width, height }, colorAt, describe) {
  const canvas = having({ width, height }, html("canvas"));
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; ++pixel) image.data.set([...colorAt(pixel), 255], 4 * pixel);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return describe ? explainOnHover(canvas, (x, y) => [describe(Math.floor(y * height) * width + Math.floor(x * width))]) : canvas;
}

function linesOf(picture, levels, colors) {
  const { width, height } = picture;
  const path = line => Array.from(levels.subarray(line * width, (line + 1) * width), (level, x) =>
    (level === MISSING ? "" : `${x === 0 || levels[line * width + x - 1] === MISSING ? "M" : "L"}${x},${TOP_LEVEL - level}`)).join("");
  const node = svg("svg", { viewBox: `0 -8 ${width - 1} ${TOP_LEVEL + 16}`, preserveAspectRatio: "none", fill: "none" },
    Array.from({ length: height }, (_, line) =>
      svg("path", { d: path(line), stroke: paint(colors[line % colors.length]), "stroke-width": 1.3, "vector-effect": "non-scaling-stroke" })));
  return explainOnHover(node, x => [`about ${figure(valueOf(picture, levels[Math.floor(x * width)]))}`]);
}

function drawPicture(picture, { ramp = RAMP, names = [], lineColors = LINE_COLORS } = {}) {
  const levels = levelsOf(picture);
  if (picture.kind === "lines") return linesOf(picture, levels, lineColors);
  if (picture.kind === "colours") return canvasOf(picture, pixel => [0, 1, 2].map(part => levels[part * picture.width * picture.height + pixel]));
  const [color, text] = picture.kind === "classes"
    ? [classColor, level => names[level] ?? `${level}`]
    : [level => colorOn(ramp, level), level => `about ${figure(valueOf(picture, level))}`];
  return canvasOf(picture,
    pixel => (levels[pixel] === MISSING ? MISSING_COLOR : color(levels[pixel])),
    pixel => (levels[pixel] === MISSING ? "missing" : text(levels[pixel])));
}

function pictureFigure(picture, options = {}) {
  const gradient = `background: linear-gradient(to right, ${(options.ramp ?? RAMP).map(rgb)})`;
  const between = picture.kind === "plane" ? having({ style: gradient }, html("span.ramp")) : " to ";
  const scale = ["plane", "lines"].includes(picture.kind) && [figure(picture.low), between, figure(picture.high)];
  return html("figure", drawPicture(picture, options), html("figcaption", picture.caption, Boolean(scale && picture.caption) && ": ", scale));
}

function mistakesFigure({ truth, prediction }) {
  const [labels, guesses] = [levelsOf(truth), levelsOf(prediction)];
  const mistakeAt = pixel => {
    if (labels[pixel] === MISSING) return ["missing", MISSING_COLOR];
    return MISTAKES[labels[pixel] === guesses[pixel] ? 0 : guesses[pixel] === 0 ? 1 : labels[pixel] === 0 ? 2 : 3];
  };
  return html("figure", canvasOf(truth, pixel => mistakeAt(pixel)[1], pixel => mistakeAt(pixel)[0]),
    html("figcaption.row", MISTAKES.slice(1).map(([label, color]) => swatch(color, label))));
}

function sideBySide(title, example, { kind, class_names: names, error_name: errorName }) {
  const isMask = kind === "mask";
  const hasInput = example.rows.every(row => row.input);
  const headings = [...(hasInput ? ["Input"] : []), "Truth", "Prediction", isMask ? "Error" : "Error: prediction − truth"];
  const figures = row => [
    hasInput && pictureFigure(row.input, { ramp: isMask ? GREY_RAMP : RAMP }),
    pictureFigure(row.truth, { names }),
    pictureFigure(row.prediction, { names }),
    isMask ? mistakesFigure(row) : pictureFigure(row.error, { ramp: SIGNED_RAMP, lineColors: ["red"] }),
  ];
  const shown = isMask ? new Set(example.rows.flatMap(row => [...levelsOf(row.truth), ...levelsOf(row.prediction)])) : [];
  const legend = [...shown].filter(label => label > 0 && label < names.length).sort((a, b) => a - b).map(label => swatch(classColor(label), names[label]));
  return having({ class: "card example" }, card(title, legend,
    note(`${example.place}: ${isMask ? `${percent(example.error)} of the pixels are wrong` : `${errorName} ${figure(example.error)}`}.`,
      example.has_more_rows && " Only its first channels are shown."),
    having({ style: `--columns: ${headings.length}` }, html("div.pictures", headings.map(text => html("span.soft", text)), example.rows.map(figures)))));
}

function worstCard({ kind, worst, error_name: errorName }) {
  const numbers = values => values.map(figure).join("; ");
  const place = ["Sample", each => each.place, "long"];
  if (kind === "label" && worst.every(each => each.input)) {
    return card("The worst samples", null, html("div.gallery.worst", worst.map(each => html("figure", drawPicture(each.input, { ramp: GREY_RAMP }),
      html("figcaption", html("div", "true: ", html("b", each.truth), ` (given ${percent(1 - each.error)})`), html("div", "predicted: ", html("b", each.prediction)), each.place)))));
  }
  const columns = {
    label: [["True", each => each.truth, "text"], ["Predicted", each => each.prediction, "text"], ["Probability of the true class", each => percent(1 - each.error)]],
    values: [["True", each => numbers(each.truth), "long"], ["Predicted", each => numbers(each.prediction), "long"], [capitalised(errorName), each => figure(each.error)]],
  }[kind] ?? [["Labels wrong", each => percent(each.error)]];
  return having({ class: "card worst" }, card("The worst samples", null, table([place, ...columns], worst)));
}

function exampleCards(scores) {
  const { typical, worst = [] } = scores;
  if (!typical?.rows) return worst.length > 0 && worstCard(scores);
  return [
    sideBySide("A typical sample", typical, scores),
    worst.map((example, index) => sideBySide(index === 0 ? "The worst sample" : "The next worst", example, scores)),
  ];
}

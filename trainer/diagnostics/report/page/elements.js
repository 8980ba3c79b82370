// Numbers as text, and the page's building blocks. A string only ever becomes a text node or an attribute's value.

const isNumber = Number.isFinite;
const orDash = format => value => (isNumber(value) && isNumber(1000 * value) ? format(value) : "–");
const count = orDash(value => Math.round(value).toLocaleString("en-US"));
const percent = orDash(value => `${(100 * value).toFixed(1)}%`);
const plural = (number, noun, nouns = `${noun}s`) => `${count(number)} ${number === 1 ? noun : nouns}`;
const capitalised = text => text.charAt(0).toUpperCase() + text.slice(1);
const sum = values => values.reduce((total, value) => total + value, 0);

const figure = orDash(value => {
  const size = Math.abs(value);
  if (size === 0) return "0";
  if (size < 1e-3 || size >= 1e9) return value.toExponential(2);
  return size >= 1000 ? count(value) : value.toPrecision(size < 0.1 ? 3 : 4);
});

const milliseconds = orDash(value => (value >= 1000 ? count(value) : value.toFixed(value >= 100 ? 1 : 3)));

const bytes = orDash(value => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

const duration = orDash(seconds => {
  if (seconds < 1) return `${+(1000 * seconds).toPrecision(3)} ms`;
  if (seconds < 120) return `${+seconds.toPrecision(3)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${(seconds / 60).toFixed(1)} min` : `${count(Math.floor(minutes / 60))} h ${minutes % 60} min`;
});

// Children may be nested lists. Those that are false or absent are left out.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child !== false && child != null) node.append(child);
  return node;
}

// `name` is a tag, and after dots, its classes.
function html(name, ...children) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElement(tag), classes.length ? { class: classes.join(" ") } : {}, children);
}

const having = (attributes, node) => fill(node, attributes, []);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const paint = color => `var(--${color})`;
const key = (color, label) => html("span.key", having({ style: `background: ${paint(color)}` }, html("i")), label);
const card = (title, extras, ...body) => html("div.card", html("div.row", html("h3", title), extras), body);
const note = (...text) => html("p.note", text);
const section = (id, title, ...body) => having({ id }, html("section", html("h2", title), body));

// `parts` are [color, fraction of the whole width].
function bar(parts) {
  const style = ([color, share]) => `background: ${paint(color)}; width: ${100 * Math.min(share || 0, 1)}%`;
  return html("div.bar", parts.map(part => having({ style: style(part) }, html("span"))));
}

// A column is [heading, the cell of a row, its class]. Rows beyond `shown` are folded away.
function table(columns, rows, shown = Infinity) {
  const cell = (tag, content, kind) => {
    const node = html(kind ? `${tag}.${kind}` : tag, content);
    return kind === "text" ? having({ title: node.textContent }, node) : node;
  };
  const line = row => html("tr", columns.map(([, content, kind]) => cell("td", content(row), kind)));
  const head = html("tr", columns.map(([heading, , kind]) => cell("th", heading, kind)));
  const body = html("tbody", rows.slice(0, shown).map(line));
  const more = rows.length > shown && html("details", html("summary", `${count(rows.length - shown)} more`));
  if (more) {
    more.ontoggle = () => {
      body.replaceChildren();
      fill(body, {}, rows.slice(0, more.open ? Infinity : shown).map(line));
    };
  }
  return [html("div.scroll", html("table", html("thead", head), body)), more];
}

// `describe` takes the pointer's place within the node, from 0 to 1 each way, and gives the tip's lines.
function explainOnHover(node, describe) {
  const tip = document.getElementById("tip");
  node.onpointermove = node.onpointerdown = event => {
    const box = node.getBoundingClientRect();
    const within = (offset, length) => Math.max(0, Math.min(offset / length, 1 - 1e-9));
    const [title, ...lines] = describe(within(event.clientX - box.x, box.width), within(event.clientY - box.y, box.height));
    tip.replaceChildren(html("b", title), ...lines.map(line => html("div", line)));
    Object.assign(tip.style, { left: 0, top: 0 });
    tip.hidden = false;
    const beside = (at, size, room) => `${Math.max(0, at + size + 34 > room ? at - size - 14 : at + 14)}px`;
    const [left, top] = [beside(event.clientX, tip.offsetWidth, innerWidth), beside(event.clientY, tip.offsetHeight, innerHeight)];
    Object.assign(tip.style, { left, top });
  };
  node.onpointerleave = () => (tip.hidden = true);
  return node;
}

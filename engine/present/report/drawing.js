// Text, tables, canvases and axes. All text goes in as text, never as markup.
const INK = "#1c2430", QUIET = "#5b6675", RULE = "#e6e9ee", CHOSEN = "#dcebff", BLUE = "#2b6cb0", RED = "#d7191c", PURPLE = "#6a1b9a";
const FONT = "11px system-ui, sans-serif";

const powerText = x => x.toExponential().replace("+", "");

function number(x, digits = 4) {
  if (Number.isNaN(x)) return "";
  const size = Math.abs(x), rounded = +x.toPrecision(digits);
  return size >= 1e5 || (size && size < 1e-3) ? powerText(rounded) : String(rounded);
}
const cellNumber = x => Math.abs(x) > LARGEST_FLOAT ? "huge" : number(x);

function add(parent, tag, text) {
  const child = parent.appendChild(document.createElement(tag));
  if (text !== undefined) child.textContent = text;
  return child;
}

// Returns the lines below the headings.
function fillTable(table, headings, lines) {
  table.replaceChildren();
  return [headings, ...lines].map((texts, i) => {
    const line = add(table, "tr");
    texts.forEach(text => add(line, i ? "td" : "th", text));
    return line;
  }).slice(1);
}

function pen(canvas, width, height) {
  const c = canvas.getContext("2d");
  Object.assign(canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
  Object.assign(canvas.style, {width: width + "px", height: height + "px"});
  c.scale(devicePixelRatio, devicePixelRatio);
  c.font = FONT;
  c.textBaseline = "middle";
  return c;
}

function box(c, colour, x, y, width, height) {
  c.fillStyle = colour;
  c.fillRect(x, y, width, height);
}

function write(c, text, x, y, colour = QUIET, align = "left") {
  c.fillStyle = colour;
  c.textAlign = align;
  c.fillText(text, x, y);
}

// A name's end says more than its start.
function shortened(c, text, width) {
  text = text.slice(-120);
  while (text.length > 2 && c.measureText(text).width > width) text = "…" + text.slice(2);
  return text;
}

function clipped(c, {left, top, right, bottom}, draw) {
  c.save();
  c.beginPath();
  c.rect(left, top, right - left, bottom - top);
  c.clip();
  draw();
  c.restore();
}

// At most about `count` multiples of 1, 2 or 5 times a power of ten.
function roundTicks(least, most, count, leastGap = 0) {
  const wanted = Math.max((most - least) / Math.max(count, 1), leastGap), power = 10 ** Math.floor(Math.log10(wanted));
  const gap = power * [1, 2, 5, 10].find(factor => factor * power >= wanted * 0.999), first = Math.ceil(least / gap - 1e-9);
  const length = clamp(Math.floor(most / gap + 1e-9) - first + 1, 0, 100) || 0;
  return Array.from({length}, (_, i) => (first + i) * gap);
}

// An axis of values, from `top` to `bottom`. It is logarithmic if they span much, unless `fromZero`.
function valueAxis(values, top, bottom, fromZero = false) {
  const known = values.filter(Number.isFinite), positive = known.filter(value => value > 0);
  let least = known.reduce((a, b) => Math.min(a, b), fromZero ? 0 : Infinity), most = known.reduce((a, b) => Math.max(a, b), -Infinity);
  const leastPositive = positive.reduce((a, b) => Math.min(a, b), Infinity);
  const isLog = !fromZero && least >= 0 && most > 30 * leastPositive, count = Math.max(2, (bottom - top) / 24);
  if (!known.length) [least, most] = [0, 1];
  if (isLog) [least, most] = [Math.log10(leastPositive), Math.log10(most)];
  if (most - least <= 1e-6 * Math.abs(most)) [least, most] = [least - (Math.abs(least) / 2 || 1), most + (Math.abs(most) / 2 || 1)];
  let ticks = [];
  for (let tried = count; ticks.length < 2 && tried < 3 * count; tried++) ticks = roundTicks(least, most, tried, isLog ? 1 : 0);
  if (isLog && ticks.length < 2) {
    least = Math.floor(least);
    ticks = roundTicks(least, most, count, 1);
  }
  const y = value => bottom - (bottom - top) * clamp(((isLog ? Math.log10(value) : value) - least) / (most - least), 0, 1);
  return {y, isLog, ticks: known.length ? ticks.map(tick => isLog ? 10 ** tick : tick) : []};
}

function drawValueAxis(c, axis, left, right) {
  const usesPowers = !axis.isLog && axis.ticks.some(tick => number(tick).includes("e"));
  for (const tick of axis.ticks) {
    box(c, RULE, left, Math.round(axis.y(tick)), right - left, 1);
    write(c, usesPowers && tick ? powerText(+tick.toPrecision(8)) : number(tick, 8), left - 5, axis.y(tick), QUIET, "right");
  }
}

// The steps in view, from `left` to `right`. A step has a width, and `middle` gives its centre.
function stepAxis(left, right) {
  const {first, end} = view.steps, edge = step => left + (right - left) * (step - first) / (end - first);
  const ticks = roundTicks(first, end - pitch, (right - left) / (36 + 8 * String(end).length), pitch).map(Math.round);
  return {left, right, ticks, edge, middle: step => edge(step + pitch / 2), stepAt: x => first + (end - first) * (x - left) / (right - left)};
}

function drawStepTicks(c, axis, y) {
  for (const tick of axis.ticks) {
    const x = Math.round(axis.middle(tick)), text = tick.toLocaleString("en", {useGrouping: view.steps.end > 1e4}), half = c.measureText(text).width / 2;
    box(c, QUIET, x, y, 1, 3);
    write(c, text, Math.min(x, axis.right - half), y + 10, QUIET, "center");
  }
}

// `points` are pairs of x and y. A NaN breaks the line, and a point that stands alone is a dot.
function drawLine(c, points, colour, width = 1.25) {
  c.beginPath();
  points.forEach(([x, y], i) => {
    if (Number.isNaN(y)) return;
    const [before, after] = [points[i - 1], points[i + 1]].map(point => point && !Number.isNaN(point[1]));
    if (before) c.lineTo(x, y);
    else c.moveTo(x, y);
    if ((!before && !after) || points.length < 30) box(c, colour, x - 1.5, y - 1.5, 3, 3);
  });
  Object.assign(c, {strokeStyle: colour, lineWidth: width, lineJoin: "round"});
  c.stroke();
}

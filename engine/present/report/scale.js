// The map's colours. A cell's level is the log of its value, or of its ratio to a reference of its own tap.

const ALERTS = [
  {bit: NONFINITE, colour: RED, text: diff ? "NaN or infinity in A" : "NaN or infinity"},
  {bit: NONFINITE_IN_B, colour: "#ff7b8a", text: "NaN or infinity in B"},
  {bit: DIFFERS, colour: "#b5179e", text: "differs"},
  {bit: LOST, colour: "#4a5463", text: "dropped or skipped"},
  {bit: OVERFLOW, colour: "#a9b2bf", text: "skipped by the loss scaler"},
];
const MARKS = [
  {mark: MARK_LOSS, colour: ALERTS.find(alert => alert.bit === LOST).colour},
  {mark: MARK_SCALER, colour: ALERTS.find(alert => alert.bit === OVERFLOW).colour},
  {mark: MARK_TRIGGER, colour: PURPLE, text: "trigger, exception or finding"},
];
const NO_FIGURE = {colour: "#dde1e7", text: "no figure"};
const alertOf = bits => bits & (BAD | LOST | OVERFLOW) ? ALERTS.find(alert => bits & alert.bit) : undefined;

// A ratio has the same colour on every page, and each factor of ten up to 1,000 has a colour of its own. So a cause
// stands out from its victims, even if the run then diverges by twenty more.
const STOPS = [
  {level: -3, rgb: [33, 90, 160]},
  {level: -1, rgb: [150, 190, 226]},
  {level: 0, rgb: [247, 247, 243]},
  {level: Math.log10(3), rgb: [254, 232, 150]},
  {level: 1, rgb: [253, 184, 72]},
  {level: 2, rgb: [204, 102, 16]},
  {level: 3, rgb: [116, 52, 10]},
  {level: 6, rgb: [26, 12, 4]},
];
const SHADES_IN_DECADE = 32, LOWEST = STOPS[0].level, HIGHEST = STOPS.at(-1).level;
const SHADES = Array.from({length: (HIGHEST - LOWEST) * SHADES_IN_DECADE + 1}, (_, i) => {
  const level = LOWEST + i / SHADES_IN_DECADE, above = Math.max(1, STOPS.findIndex(stop => stop.level >= level));
  const [from, to] = [STOPS[above - 1], STOPS[above]], share = (level - from.level) / (to.level - from.level);
  return `rgb(${from.rgb.map((part, k) => Math.round(part + (to.rgb[k] - part) * share))})`;
});

const scale = {levels: new Float32Array(rows.length * columns.length), isRelative: true, low: 0, high: 1};
const levelOf = (row, column) => scale.levels[row * columns.length + column];
// A value as it is says nothing of health, so it has only the blues.
const placeOf = level => scale.isRelative ? level : -2.5 * clamp((level - scale.low) / (scale.high - scale.low), 0, 1);
const shadeOf = level => SHADES[Math.round((clamp(placeOf(level), LOWEST, HIGHEST) - LOWEST) * SHADES_IN_DECADE)];
const inkOn = level => placeOf(level) > 1.95 || placeOf(level) < -2 ? "white" : INK;

function colourOf(row, column) {
  const bits = bitsOf(row, column), level = levelOf(row, column), alert = alertOf(bits);
  if (alert) return alert.colour;
  if (Number.isNaN(level)) return bits & RECORD ? NO_FIGURE.colour : "white";
  return shadeOf(level);
}

// Where cells must share a place, the one with the greatest concern is shown.
function concernOf(row, column) {
  const alert = alertOf(bitsOf(row, column)), level = levelOf(row, column);
  if (alert) return 1000 - ALERTS.indexOf(alert);
  return Number.isNaN(level) ? -1000 : Math.max(level, -999);
}

function levelText(level) {
  if (Number.isNaN(level)) return "";
  if (level === -Infinity) return "0";
  if (!scale.isRelative) return level > Math.log10(LARGEST_FLOAT) ? "huge" : number(10 ** level, 2);
  return (level < -0.02 ? "÷" : "×") + number(10 ** Math.abs(level), Math.abs(level) >= 2 && Math.abs(level) < 5 ? 3 : 2);
}

const REFERENCE_COLUMNS = 16;

// The median of the logs just before a column. Where a tap has none, that of its first few, if it has any at all.
function usualBefore(logs, end) {
  const before = logs.subarray(Math.max(0, end - REFERENCE_COLUMNS), end).filter(Number.isFinite);
  return median(before.length ? before : logs.filter(Number.isFinite).subarray(0, 3)) ?? 0;
}

function referenceBefore(step) {
  const end = columns.filter(column => column.last < step).length;
  return {text: `against the steps before ${step}`, end, of: logs => {
    const usual = usualBefore(logs, end);
    return () => usual;
  }};
}

// The median of the logs on both sides of a column. It follows a steady rise, such as a warm-up, but not a spike.
function usualAround(logs, column) {
  const reach = REFERENCE_COLUMNS / 2, around = logs.subarray(Math.max(0, column - reach), column + reach + 1).filter(Number.isFinite);
  return median(around) ?? usualBefore(logs, column);
}

// A reference takes a tap's logs, and gives the function from a column to what its log is measured against. The best comes
// first. A healthy run's tensors grow many times over as it learns, so only a run with a cause begins with a fixed
// reference, which shows slow growth. The early one comes after a usual warm-up, in which biases grow from nothing.
function references() {
  const found = {}, ofCause = view.cause && referenceBefore(view.cause.since ?? view.cause.step);
  const early = columns[Math.min(Math.max(3, Math.round(columns.length / 5)), columns.length - 1)].first;
  if (ofCause?.end >= 3) found.cause = ofCause;
  if (view.cause) found.early = referenceBefore(early);
  found.around = {text: "against the steps around", of: logs => column => usualAround(logs, column)};
  found.early ??= referenceBefore(early);
  found.recent = {text: "against the steps just before", of: logs => column => usualBefore(logs, column)};
  found.none = {text: "as it is", of: () => () => 0};
  return found;
}

// The best reference is chosen, unless the values are shown as they are.
function offerReferences() {
  const isAbsolute = $("against").value === "none";
  $("against").replaceChildren(...Object.entries(references()).map(([key, {text}]) => new Option(text, key)));
  if (isAbsolute) $("against").value = "none";
}

function measure() {
  const value = statistics[$("statistic").value], reference = references()[$("against").value];
  const logs = new Float32Array(columns.length);
  let low = Infinity, high = -Infinity;
  scale.isRelative = $("against").value !== "none";
  rows.forEach((_, row) => {
    logs.forEach((_, column) => logs[column] = Math.log10(Math.abs(value(row, column))));
    const against = reference.of(logs), isAlwaysZero = !logs.some(Number.isFinite);
    logs.forEach((log, column) => {
      scale.levels[row * columns.length + column] = scale.isRelative && isAlwaysZero && log === -Infinity ? 0 : log - against(column);
      // An infinite error gets the last shade, and does not stretch the scale.
      if (log > -Infinity && log < Math.log10(LARGEST_FLOAT)) [low, high] = [Math.min(low, log), Math.max(high, log)];
    });
  });
  if (low > high) [low, high] = [0, 0];
  scale.high = Math.ceil(high);
  scale.low = Math.min(Math.floor(Math.max(low, high - 12)), scale.high - 1);
  fillLegend();
}

// It explains only the colours that the page has.
function fillLegend() {
  $("shades").replaceChildren();
  $("legend").replaceChildren($("shades"), $("extent"));
  for (const level of scale.isRelative ? STOPS.map(stop => stop.level) : roundTicks(scale.low, scale.high, 7, 1))
    Object.assign(add($("shades"), "b", levelText(level)).style, {background: shadeOf(level), color: inkOn(level)});
  const marks = columns.reduce((all, column) => all | column.marks, 0);
  const used = new Set(MARKS.filter(({mark}) => marks & mark).map(({colour}) => colour));
  rows.forEach((_, row) => columns.forEach((_, column) => {
    if (alertOf(bitsOf(row, column)) || Number.isNaN(levelOf(row, column))) used.add(colourOf(row, column));
  }));
  for (const {colour, text} of [...ALERTS, NO_FIGURE, MARKS.at(-1)].filter(({colour}) => used.has(colour))) {
    const item = $("legend").insertBefore(document.createElement("span"), $("extent"));
    add(item, "i").style.background = colour;
    item.append(text);
  }
}

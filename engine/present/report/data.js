// The run, as survey.c wrote it into the page.
const $ = id => document.getElementById(id);
const run = JSON.parse($("data").textContent);
const {rows, answer} = run, {diff} = answer, {columns} = run.grid;

// The bits of grid.h, and struct packed_cell of grid.c.
const RECORD = 1, NUMBERS = 2, NONFINITE = 4, MASKED = 8, LOST = 16, ERROR = 32, DIFFERS = 64, NONFINITE_IN_B = 128, OVERFLOW = 256;
const BAD = NONFINITE | NONFINITE_IN_B | DIFFERS;
const MARK_LOSS = 1, MARK_TRIGGER = 2, MARK_SCALER = 4;
const CELL = {absmax: 0, l2: 4, rms: 8, leastRms: 12, mean: 16, error: 20, peak: 24, bad: 28, bits: 32, zeros: 34, bytes: 35};
const LARGEST_FLOAT = 3.4e38; // A cell has the largest float in place of anything greater.

function decode(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new DataView(bytes.buffer);
}

const cells = decode(run.grid.cells);
const cellAt = (row, column) => (row * columns.length + column) * CELL.bytes;
const bitsOf = (row, column) => cells.getUint16(cellAt(row, column) + CELL.bits, true);
const realOf = (field, needs) => (row, column) =>
  bitsOf(row, column) & needs ? cells.getFloat32(cellAt(row, column) + field, true) : NaN;
const stepOf = (row, column, field) => columns[column].first + cells.getUint32(cellAt(row, column) + field, true) * run.grid.stride;

const statistics = {
  ...(diff ? {"relative error": realOf(CELL.error, ERROR)} : {}),
  "RMS": realOf(CELL.rms, NUMBERS),
  "least RMS": realOf(CELL.leastRms, NUMBERS),
  "largest magnitude": realOf(CELL.absmax, NUMBERS),
  "L2 norm": realOf(CELL.l2, NUMBERS),
  "mean": realOf(CELL.mean, NUMBERS),
  "share of zeros": (row, column) => bitsOf(row, column) & NUMBERS ? cells.getUint8(cellAt(row, column) + CELL.zeros) / 255 : NaN,
};

const curves = run.curves.flatMap((ofRun, side) => ofRun.map(curve => ({
  ...curve,
  side,
  points: curve.points.map(([first, last, mean, least, greatest, peak, nonfinite]) =>
    ({first, last, mean: mean ?? NaN, least: least ?? NaN, greatest: greatest ?? NaN, peak, nonfinite})),
})));

const median = values => Float64Array.from(values).sort()[values.length >> 1];
const mostOf = (items, score) => items.reduce((best, item) => score(item) > score(best) ? item : best);
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

// The usual distance between steps. A column reaches up to the next one, unless steps are missing between them.
const pitch = median(columns.slice(1).map((column, i) => column.first - columns[i].last)) ?? 1;
columns.forEach((column, i) => {
  const next = columns[i + 1]?.first ?? Infinity;
  column.end = next - column.last <= 1.5 * pitch ? next : column.last + pitch;
});
const spans = [columns, ...curves.map(curve => curve.points)].filter(list => list.length);
const allSteps = {first: Math.min(...spans.map(list => list[0].first)), end: Math.max(...spans.map(list => list.at(-1).last)) + pitch};
const stepsInColumn = Math.max(...columns.map(column => Math.round((column.last - column.first) / pitch) + 1));

// The position of the last column or point that begins at or before a step, or else 0.
const positionOf = (list, step) => Math.max(0, list.findLastIndex(item => item.first <= step));
const stepsText = ({first, last}) => last > first ? `${first}-${last}` : String(first);

const hasSeveralModels = new Set(rows.map(row => row.model).filter(Boolean)).size > 1;
const labelOf = tap => (hasSeveralModels && tap.model ? tap.model + " / " : "") +
  (tap.name === tap.kind ? "" : tap.name + " : ") + tap.kind + (tap.index ? " " + tap.index : "");
const isSameTap = (a, b) => a.model === b.model && a.name === b.name && a.kind === b.kind && a.index === b.index;

// What the reader has chosen to see. `shown` has the rows that pass the search, in their order.
const view = {steps: allSteps, shown: [], row: 0, column: 0, step: columns[0].first, cause: undefined};

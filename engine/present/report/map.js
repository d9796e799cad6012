// The heat map, and the strip above it. Each row ends its label with its level at the chosen step.
const ROW = 15, LEVEL_WIDTH = 50, LEAST_HOT_WIDTH = 3;

const longestLabelWidth = (() => {
  const c = pen($("map"), 0, 0);
  c.font = "bold " + FONT;
  return c.measureText(mostOf(rows.map(labelOf), label => label.length)).width;
})();
const mapWidth = () => $("scroller").clientWidth;
const mapLeft = () => Math.round(Math.min(Math.max(longestLabelWidth + LEVEL_WIDTH + 12, 220), mapWidth() * 0.55, 520));
const mapAxis = () => stepAxis(mapLeft(), mapWidth());

// The columns in view, as stripes of whole pixels. Columns that begin in the same pixel share a stripe.
function stripesOf(axis) {
  const stripes = [];
  columns.forEach(({first, end}, column) => {
    if (end <= view.steps.first || first >= view.steps.end) return;
    const left = clamp(Math.floor(axis.edge(first)), axis.left, axis.right - 1);
    if (stripes.at(-1)?.left !== left) stripes.push({left, columns: []});
    stripes.at(-1).columns.push(column);
    stripes.at(-1).right = clamp(Math.floor(axis.edge(end)), left + 1, axis.right);
  });
  return stripes;
}

// One thin stripe would be missed, so those of concern are drawn again, wider, with the worst on top.
function drawStripes(c, axis, stripes, cellOf, y, height) {
  const hot = [];
  for (const stripe of stripes) {
    const [row, column] = cellOf(stripe), colour = colourOf(row, column), concern = concernOf(row, column);
    box(c, colour, stripe.left, y, stripe.right - stripe.left, height);
    if (stripe.right - stripe.left < LEAST_HOT_WIDTH && (scale.isRelative ? concern > 0.5 : alertOf(bitsOf(row, column)))) hot.push({left: stripe.left, colour, concern});
  }
  for (const {left, colour} of hot.sort((a, b) => a.concern - b.concern))
    box(c, colour, Math.min(left, axis.right - LEAST_HOT_WIDTH), y, LEAST_HOT_WIDTH, height);
}

const worstColumnOf = (row, stripe) => mostOf(stripe.columns, column => concernOf(row, column));

// The stripe at a place, or a worse one that is drawn over it or is a slip of the hand away.
function cellNear(x, cellOf) {
  const stripes = stripesOf(mapAxis()), under = stripes.findLast(stripe => stripe.left <= x) ?? stripes[0];
  if (!under) return undefined;
  const isThin = under.right - under.left < LEAST_HOT_WIDTH;
  const near = isThin ? stripes.filter(stripe => Math.abs(stripe.left - x) < LEAST_HOT_WIDTH) : [];
  return mostOf([under, ...near].map(cellOf), cell => concernOf(...cell));
}

let worstRows = []; // By column, among the rows that are shown.

function findWorstRows() {
  worstRows = view.shown.length ? columns.map((_, column) => mostOf(view.shown, row => concernOf(row, column))) : [];
}

const worstCellOf = stripe => mostOf(stripe.columns.map(column => [worstRows[column], column]), cell => concernOf(...cell));

// A mark's line lies just before its stripe, so that it hides no colour.
const markPlace = axis => step => axis.edge(columns[positionOf(columns, step)].first) - 1;

function drawOverview() {
  const axis = mapAxis(), c = pen($("overview"), axis.right, $("overview").clientHeight), stripes = stripesOf(axis);
  write(c, panels.length ? "step (drag the curves to zoom)" : "step", 0, 10);
  drawStepTicks(c, axis, 0);
  write(c, "worst of all below", 0, 36);
  write(c, "at " + view.step, axis.left - 4, 36, INK, "right");
  for (const stripe of stripes) {
    const marks = stripe.columns.reduce((all, column) => all | columns[column].marks, 0);
    const width = Math.max(stripe.right - stripe.left, LEAST_HOT_WIDTH), left = Math.min(stripe.left, axis.right - width);
    MARKS.forEach(({mark, colour}, i) => marks & mark && box(c, colour, left, 18 + 3 * i, width, 4));
  }
  if (view.shown.length) drawStripes(c, axis, stripes, worstCellOf, 29, 14);
  drawMarks(c, markPlace(axis), 29, 46);
}

function drawLevel(c, row, right, y) {
  const level = levelOf(row, view.column), alert = alertOf(bitsOf(row, view.column));
  box(c, colourOf(row, view.column), right - LEVEL_WIDTH, y, LEVEL_WIDTH, ROW - 1);
  const isNumber = !alert || alert.bit === DIFFERS;
  if (isNumber) write(c, levelText(level), right - 3, y + ROW / 2, alert ? "white" : inkOn(level), "right");
}

function drawMap() {
  const axis = mapAxis(), top = $("scroller").scrollTop, height = Math.min($("scroller").clientHeight, view.shown.length * ROW);
  const c = pen($("map"), axis.right, height), stripes = stripesOf(axis), labelWidth = axis.left - LEVEL_WIDTH - 8;
  for (let i = Math.floor(top / ROW); i < view.shown.length && i * ROW < top + height; i++) {
    const row = view.shown[i], y = Math.round(i * ROW - top);
    if (row === view.row) box(c, CHOSEN, 0, y, labelWidth + 4, ROW - 1);
    c.font = row === view.cause?.row ? "bold " + FONT : FONT;
    write(c, shortened(c, labelOf(rows[row]), labelWidth), 0, y + ROW / 2, INK);
    c.font = FONT;
    drawLevel(c, row, axis.left - 4, y);
    drawStripes(c, axis, stripes, stripe => [row, worstColumnOf(row, stripe)], y, ROW - 1);
  }
  drawMarks(c, markPlace(axis), 0, height);
  Object.assign(c, {strokeStyle: BLUE, lineWidth: 1});
  if (view.shown.includes(view.row)) c.strokeRect(0.5, Math.round(view.shown.indexOf(view.row) * ROW - top) - 0.5, axis.right - 1, ROW);
}

// The cell that a mouse event on the map means. A click on a label keeps the step.
function cellOfEvent(event) {
  const row = view.shown[Math.floor((event.offsetY + $("scroller").scrollTop) / ROW)];
  if (row === undefined) return undefined;
  return event.offsetX < mapLeft() ? [row, view.column] : cellNear(event.offsetX, stripe => [row, worstColumnOf(row, stripe)]);
}

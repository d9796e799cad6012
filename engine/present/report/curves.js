// The loss, the rate and the gradients' norm, on the map's axis of steps.
const CURVE_COLOURS = [BLUE, "#d9730d", "#0b8a7a", "#8a5cb8", "#8c6d31", "#c2478f"];
const MARK_LABELS_HEIGHT = 14;

const panels = [["loss", "loss"], ["rate", "learning rate"], ["grad_norm", "gradient norm"]]
  .map(([kind, title]) => ({kind, title, curves: curves.filter(curve => curve.kind === kind)}))
  .filter(panel => panel.curves.length);

// Two runs take turns, so that A's first curve and B's have the same colours in every panel.
function colourOfCurve(panel, curve) {
  const place = panel.curves.filter(other => other.side === curve.side).indexOf(curve);
  return CURVE_COLOURS[(place * run.paths.length + curve.side) % CURVE_COLOURS.length];
}

function captionOf(panel, curve) {
  const tap = rows[curve.row], point = curve.points[positionOf(curve.points, view.step)];
  const hasPeers = panel.curves.some(other => other !== curve && other.side === curve.side);
  const name = !hasPeers ? "" : (tap.name !== panel.kind ? tap.name : (panel.kind === "rate" ? "group " : "#") + tap.index) + ": ";
  let value = "none";
  if (point && view.step >= point.first && view.step < point.last + pitch) {
    const [least, mean, greatest] = [point.least, point.mean, point.greatest].map(x => number(x));
    if (!mean) value = "not finite";
    else if (least === greatest) value = mean;
    else value = point.last > point.first ? `${least} to ${greatest} in ${stepsText(point)}` : `${mean}, up to ${greatest}`;
  }
  return runPrefix(curve.side) + name + value;
}

// The line is the mean. The band reaches the least and the greatest of the ranks, micro-batches and steps in a point.
function drawCurve(c, points, colour, xOf, y, top) {
  const xs = points.map(point => xOf((point.first + point.last) / 2));
  points.forEach((point, i) => {
    c.globalAlpha = point.last > point.first ? 0.7 : 0.4;
    const width = Math.max(1.5, Math.min(4, (xs[i + 1] ?? xs[i]) - xs[i]));
    if (point.greatest > point.least) box(c, colour, xs[i] - width / 2, y(point.greatest), width, y(point.least) - y(point.greatest));
  });
  c.globalAlpha = 1;
  drawLine(c, points.map((point, i) => [xs[i], y(point.mean)]), colour);
  points.forEach((point, i) => {
    const isSkipped = columns[positionOf(columns, point.first)].marks & MARK_SCALER;
    if (point.nonfinite) box(c, alertOf(isSkipped ? OVERFLOW : NONFINITE).colour, xs[i] - 1, top, 3, 5);
  });
}

// A trainer that divides its loss among the backward passes of a step logs their sum.
function passesText({curves}) {
  const most = Math.max(...curves.map(curve => curve.most_passes)), varies = curves.some(curve => curve.least_passes < most);
  return most > 1 && `mean of ${varies ? "up to " : ""}${most} passes`;
}

// A norm is "unclipped" if every step shows it from before clipping, and "in part" if each rank has only its own shards' or stages'.
function noteOn(panel, values) {
  const isUnclipped = panel.kind === "grad_norm" && !panel.curves.some(curve => curve.may_be_clipped);
  return [passesText(panel), isUnclipped && "unclipped", values.isLog && "log", panel.curves.some(curve => curve.partial) && "in part"].filter(Boolean).join(", ");
}

function drawPanel(c, panel, axis, top, bottom) {
  const inView = panel.curves.map(curve => curve.points.filter(point => point.last >= view.steps.first && point.first < view.steps.end));
  const extremes = inView.flat().flatMap(point => [point.least, point.greatest]).filter(Number.isFinite), usual = median(extremes);
  const isSchedule = panel.kind === "rate" && extremes.every(rate => rate <= 100 * usual); // A warm-up would stretch a log.
  const values = valueAxis(extremes, top + 7, bottom - 7, isSchedule);
  drawValueAxis(c, values, axis.left, axis.right);
  box(c, "#c3cad4", 0, bottom - 1, axis.right, 1);
  clipped(c, {...axis, top, bottom}, () =>
    panel.curves.forEach((curve, i) => drawCurve(c, inView[i], colourOfCurve(panel, curve), axis.middle, values.y, top + 1)));

  c.font = "bold " + FONT;
  write(c, panel.title, 0, top + 9, INK);
  const titleWidth = c.measureText(panel.title + " ").width, room = axis.left - 50;
  c.font = FONT;
  write(c, shortened(c, noteOn(panel, values), room - titleWidth), titleWidth, top + 9);
  panel.curves.slice(0, (bottom - top - 16) / 13).forEach((curve, i) =>
    write(c, shortened(c, captionOf(panel, curve), room), 0, top + 23 + 13 * i, colourOfCurve(panel, curve)));
}

// `dragged` has the two ends of a zoom that is being chosen.
function drawCurves(dragged) {
  const axis = mapAxis(), height = $("panels").clientHeight, c = pen($("curves"), axis.right, height);
  const top = view.cause ? MARK_LABELS_HEIGHT : 0, edge = i => Math.round(top + (height - top) * i / panels.length);
  if (dragged) box(c, CHOSEN, Math.min(...dragged), 0, Math.abs(dragged[1] - dragged[0]), height);
  if (panels.length) drawChosenStep(c, axis, top, height);
  for (const tick of axis.ticks) box(c, RULE, Math.round(axis.middle(tick)), top, 1, height - top);
  drawMarks(c, axis.middle, 0, height);
  drawMarkLabels(c, axis, 6);
  panels.forEach((panel, i) => drawPanel(c, panel, axis, edge(i), edge(i + 1)));
}

// What the answers found, as places to go to, and the marks that show the chosen one.

const runPrefix = side => diff ? "AB"[side] + ": " : "";
const nameIn = (side, row) => side ? row.name_in_b ?? row.name : row.name;

function causeOfRecord(text, record, side) {
  if (!record) return [];
  const isItsRow = row => side ? nameIn(side, row) === record.name && row.kind === record.kind && row.index === record.index : isSameTap(row, record);
  return [{text, step: record.step, row: rows.findIndex(isItsRow)}];
}

// Only a spike says which of a name's tensors it means. The other findings are mostly about updates.
function causeOfFinding(finding, side) {
  const named = [...rows.keys()].filter(i => nameIn(side, rows[i]) === finding.names[0] && rows[i].model === (finding.model ?? rows[i].model));
  const row = named.find(i => rows[i].kind === (finding.kind ?? "update") && rows[i].index === (finding.index ?? 0)) ?? named[0] ?? -1;
  const text = runPrefix(side) + finding.check.replaceAll("_", " ");
  return {text, step: finding.step, since: finding.since ?? undefined, row, side, isSpike: finding.check === "spike"};
}

function causeOfTrigger(event) {
  const side = event.run === "B" ? 1 : 0;
  const row = rows.findIndex(row => nameIn(side, row) === event.name && row.kind === event.kind && row.index === event.index &&
    (side || row.model === event.model));
  return {text: runPrefix(side) + event.event, step: event.first_step, row};
}

// In the order of the summary.
function listCauses() {
  const difference = causeOfRecord("difference", diff?.verdict === "different" && diff.first, 0);
  const nans = [answer.nan, answer.nan_b].flatMap((nan, side) => causeOfRecord(runPrefix(side) + "NaN or infinity", nan?.first, side));
  const findings = [answer.check, answer.check_b].flatMap((check, side) =>
    (check?.findings ?? []).filter(finding => finding.check !== "nonfinite").map(finding => causeOfFinding(finding, side)));
  const spikes = findings.filter(finding => finding.isSpike);
  return [...new Set([...difference, ...nans, ...spikes, ...answer.triggers.slice(0, 1).map(causeOfTrigger), ...findings])];
}

const causes = listCauses(), openingCause = causes.find(cause => cause.step === run.opening_step) ?? causes[0];
for (const cause of causes) columns[positionOf(columns, cause.step)].marks |= MARK_TRIGGER;

// The chosen cause's step is a dashed line, and the step at which its growth began is a dotted one.
function marksInView() {
  const {cause} = view, marks = [];
  if (cause) marks.push({step: cause.step, text: `${cause.text} at ${cause.step}`, dashes: [4, 3]});
  if (cause?.since !== undefined) marks.push({step: cause.since, text: `growing since ${cause.since}`, dashes: [1, 2]});
  return marks.filter(mark => mark.step >= view.steps.first && mark.step < view.steps.end);
}

// `xOf` gives the place of a step's line.
function drawMarks(c, xOf, top, bottom) {
  Object.assign(c, {strokeStyle: PURPLE, lineWidth: 1});
  for (const mark of marksInView()) {
    const x = Math.floor(xOf(mark.step)) + 0.5;
    c.setLineDash(mark.dashes);
    c.beginPath();
    c.moveTo(x, top);
    c.lineTo(x, bottom);
    c.stroke();
  }
  c.setLineDash([]);
}

// A label lies after its line, or before it where there is no room. It must not cover the label of a later step.
function drawMarkLabels(c, axis, y) {
  let limit = axis.right;
  for (const mark of marksInView()) {
    const x = axis.middle(mark.step), width = c.measureText(mark.text).width;
    const left = Math.max(0, x + 4 + width <= limit ? x + 4 : Math.min(x - 4, limit) - width);
    write(c, mark.text, left, y, PURPLE);
    limit = Math.min(left, x) - 8;
  }
}

function drawChosenStep(c, axis, top, bottom) {
  const x = axis.middle(view.step);
  if (x >= axis.left && x <= axis.right) box(c, CHOSEN, Math.round(x) - 3, top, 7, bottom - top);
}

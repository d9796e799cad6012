// What the answers found, as places to go to, and the marks that show the chosen one.

const runPrefix = side => diff ? "AB"[side] + ": " : "";
const nameIn = (side, row) => side ? row.name_in_b ?? row.name : row.name;

// A cause has the `model`, the `ranks` and the `call` of its record, where the answer gives them.
function causeOfRecord(text, record, side) {
  if (!record) return [];
  const isItsRow = row => side ? nameIn(side, row) === record.name && row.kind === record.kind && row.index === record.index : isSameTap(row, record);
  return [{text, step: record.step, row: rows.findIndex(isItsRow), side, model: record.model, ranks: [record.rank], call: record.call}];
}

// A finding's `call` numbers the passes, as the calls of the loss or of the model do. That is the tap's own call only if the tap
// is called once in each pass. The map does not have B's calls.
function callOfFinding({call}, tap, side) {
  if (!tap || side) return undefined;
  const isBackward = tap.kind.includes("grad") || tap.kind === "loss";
  const counter = rows.find(row => isBackward ? row.kind === "loss" : row.kind === "input" && row.model === tap.model);
  return counter?.last_call === tap.last_call ? call : undefined;
}

// A finding that does not say which of a name's tensors it means is mostly about updates.
function causeOfFinding(finding, side) {
  const {step, model, ranks, kind = "update", index = 0} = finding;
  const named = [...rows.keys()].filter(i => nameIn(side, rows[i]) === finding.names[0] && rows[i].model === (model ?? rows[i].model));
  const ofKind = named.filter(i => rows[i].kind === kind), row = ofKind.find(i => rows[i].index === index) ?? ofKind[0] ?? named[0] ?? -1;
  const text = runPrefix(side) + finding.check.replaceAll("_", " ") + (model && hasSeveralModels ? ` in ${model}` : "");
  const call = callOfFinding(finding, rows[row], side);
  return {text, step, since: finding.since ?? undefined, row, side, model, ranks, call, isSpike: finding.check === "spike"};
}

function causeOfTrigger(event) {
  const side = event.run === "B" ? 1 : 0;
  const row = rows.findIndex(row => nameIn(side, row) === event.name && row.kind === event.kind && row.index === event.index &&
    (side || row.model === event.model));
  return {text: runPrefix(side) + event.event, step: event.first_step, row, side, model: event.model, ranks: [event.rank]};
}

// In the order of the summary.
function listCauses() {
  const difference = causeOfRecord("difference", diff?.verdict === "different" && diff.first, 0)
    .map(({text, step, row}) => ({text, step, row})); // Its tensor may be joined from several ranks and calls.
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

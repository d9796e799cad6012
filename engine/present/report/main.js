// The summary and the events, what the controls do, and where the page opens.
const GREEN = "#1a9641", TONES = {different: "#b5179e", incomplete: "#e69500", finite: GREEN, identical: GREEN, close: GREEN};
const LEAST_DRAG = 6;
// In running order, the rows next to such a cause are not its victims.
const KINDS_BESIDE_THE_FLOW = ["param", "updated_param", "update", "optimizer_state", "buffer", "rate"];

function showSummary() {
  const [headline, ...rest] = answer.summary;
  document.title = "ringdump: " + run.paths[0];
  document.body.style.setProperty("--tone", TONES[answer.verdict] ?? RED);
  $("verdict").textContent = headline;
  for (const sentence of rest) {
    const source = sentence.match(/^(?:[AB]: )? {4}(.*)/s); // It follows the sentence that says where it is.
    const line = add($("summary"), source ? "pre" : "p", source ? source[1] : sentence);
    if (!source && sentence.startsWith("  ")) line.className = "detail";
  }
  if (diff) add($("summary"), "p", `A is ${run.paths[0]}, and B is ${run.paths[1]}. The map's figures are those of A.`).className = "quiet";
  $("causes").hidden = causes.length < 2;
  for (const cause of causes) add($("causes"), "button", `${cause.text} at ${cause.step}`).onclick = () => goTo(cause);
  $("more").hidden = $("summary").scrollHeight <= $("summary").clientHeight;
  $("more").onclick = () => {
    $("more").textContent = $("summary").classList.toggle("whole") ? "Show less" : "Show all";
    draw();
  };
}

function showEvents() {
  const {events, event_count: count} = run;
  $("happenings").hidden = !events.length;
  $("event-title").textContent = events.length < count ? `Events: ${events.length} of ${count}` : "Events";
  fillTable($("events"), ["steps", "rank", "event"], events.map(e => [
    stepsText({first: e.first_step, last: e.last_step}),
    e.rank,
    runPrefix(e.run === "B" ? 1 : 0) + e.event + (e.count > 1 ? ` of ${e.count}` : "") + (e.name ? ` in ${e.name}` : "") + (e.message ? `: ${e.message}` : ""),
  ]));
}

function draw() {
  showHistogram();
  showTap(choose);
  drawCurves();
  drawOverview();
  drawMap();
  showPort();
}

function choose(row, column, step = keyStepOf(row, column)) {
  Object.assign(view, {row, column, step});
  draw();
}

function reveal(row, column, step) {
  choose(row, column, step);
  $("scroller").scrollTop = Math.max(0, view.shown.indexOf(row) - Math.floor($("scroller").clientHeight / ROW / 3)) * ROW;
  drawMap();
}

// Choose the rows, and their order.
function listRows() {
  const words = $("search").value.toLowerCase().split(/\s+/);
  view.shown = [...rows.keys()].filter(row => words.every(word => labelOf(rows[row]).toLowerCase().includes(word)));
  const rankOf = row => row === view.cause?.row ? Number.MAX_VALUE : concernOf(row, view.column);
  if ($("order").value === "level") view.shown.sort((a, b) => rankOf(b) - rankOf(a));
  $("spacer").style.height = view.shown.length * ROW + "px";
  $("map").style.height = 0; // Or it would hold the list open at its old height.
  $("extent").textContent = `${view.shown.length} of ${rows.length} taps` +
    (stepsInColumn > 1 ? `; a column has the extremes of ${stepsInColumn} steps` : "");
  findWorstRows();
}

function zoom(steps) {
  view.steps = steps;
  $("unzoom").hidden = steps === allSteps;
  draw();
}

// A spike is a jump in RMS. If its cause is a collapse, the greatest value of a cell may not show that.
function chooseStatisticOf({row}, column) {
  const change = name => statistics[name](row, column) / statistics[name](row, column - 1);
  const fell = row >= 0 && column > 0 && change("RMS") < 2 && change("least RMS") < change("RMS") / 2;
  $("statistic").value = fell ? "least RMS" : "RMS";
  if ($("against").value === "none") $("against").selectedIndex = 0;
}

function goTo(cause) {
  const column = positionOf(columns, cause.step);
  Object.assign(view, {cause, column, steps: allSteps});
  [...$("causes").children].forEach((button, i) => button.className = causes[i] === cause ? "chosen" : "");
  $("search").value = "";
  $("order").value = cause.isSpike && KINDS_BESIDE_THE_FLOW.includes(rows[cause.row]?.kind) ? "level" : "run";
  $("unzoom").hidden = true;
  if (cause.isSpike && !cause.side) chooseStatisticOf(cause, column);
  offerReferences();
  measure();
  listRows();
  reveal(cause.row >= 0 ? cause.row : worstRows[column], column, cause.step);
}

// A healthy run opens at the last step of its first tap that has a histogram, or else of its first output.
function goToEnd() {
  const row = [rows.findIndex(tap => tap.histograms), rows.findIndex(tap => tap.kind === "output"), 0].find(i => i >= 0);
  const column = Math.max(0, columns.findLastIndex((_, i) => bitsOf(row, i)));
  view.column = column;
  measure();
  listRows();
  reveal(row, column);
}

function listenToCurves() {
  const canvas = $("curves"), placeOfEvent = event => clamp(event.offsetX, mapLeft(), mapWidth());
  let start;
  canvas.onpointerdown = event => {
    start = event.offsetX < mapLeft() ? undefined : placeOfEvent(event);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = event => start !== undefined && drawCurves([start, placeOfEvent(event)]);
  canvas.onpointercancel = () => {
    start = undefined;
    drawCurves();
  };
  canvas.onpointerup = event => {
    if (start === undefined) return;
    const ends = [start, placeOfEvent(event)].sort((a, b) => a - b), [first, last] = ends.map(x => positionOf(columns, mapAxis().stepAt(x)));
    start = undefined;
    if (ends[1] - ends[0] >= LEAST_DRAG) zoom({first: columns[first].first, end: columns[last].end});
    else choose(view.row, first);
  };
}

function listen() {
  const relist = () => {
    listRows();
    draw();
  };
  $("search").oninput = relist;
  $("order").onchange = () => {
    listRows();
    reveal(view.row, view.column, view.step);
  };
  $("statistic").onchange = $("against").onchange = () => {
    measure();
    relist();
  };
  $("unzoom").onclick = () => zoom(allSteps);
  $("scroller").onscroll = drawMap;
  $("map").onclick = event => {
    const cell = cellOfEvent(event);
    if (cell) choose(...cell);
  };
  $("map").onmousemove = event => {
    const [row, column] = cellOfEvent(event) ?? [];
    if (row === undefined) return;
    const figures = [cellNumber(statistics[$("statistic").value](row, column)), scale.isRelative && levelText(levelOf(row, column)), remarksOn(row, column)];
    $("map").title = `${labelOf(rows[row])}\nstep ${stepsText(columns[column])}: ${figures.filter(Boolean).join(", ")}`;
  };
  $("overview").onclick = event => {
    const cell = view.shown.length && event.offsetX >= mapLeft() && cellNear(event.offsetX, worstCellOf);
    if (cell) reveal(...cell);
  };
  $("curve").onclick = event => choose(view.row, positionOf(columns, tapAxis().stepAt(event.offsetX)));
  $("depth").onclick = event => {
    const i = pairAt(event.offsetX), row = rows.findIndex(row => isSameTap(row, pairs[i]));
    if (row >= 0) reveal(row, view.column);
    showPair(i);
  };
  listenToCurves();
  onresize = draw;
}

showSummary();
showEvents();
$("port").hidden = !pairs.length;
$("panels").style.setProperty("--count", panels.length);
$("panels").style.setProperty("--labels", (causes.length ? MARK_LABELS_HEIGHT : 0) + "px");
$("statistic").replaceChildren(...Object.keys(statistics).map(name => new Option(name)));
offerReferences();
if (diff || columns.length < 3) $("against").value = "none";
listen();
if (openingCause) goTo(openingCause);
else goToEnd();

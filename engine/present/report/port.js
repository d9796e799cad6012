// A diff by values: the error of its pairs against depth, and that of one pair by token.
// An infinite error is null in the answer, and is drawn above the scale.
const pairs = diff?.pairs ?? [], PLOT = {left: 48, top: 22, bottom: 200, height: 220};
const finiteErrors = pairs.map(pair => pair.error).filter(error => error > 0);
const lowestDecade = Math.max(-9, Math.floor(Math.log10(finiteErrors.reduce((x, y) => Math.min(x, y), 0.1))));
const highestDecade = Math.min(3, Math.ceil(Math.log10(finiteErrors.reduce((x, y) => Math.max(x, y), 10 ** (lowestDecade + 2)))));
const errorY = error => error === null ? 8 :
  PLOT.bottom - (PLOT.bottom - PLOT.top) * clamp((Math.log10(error) - lowestDecade) / (highestDecade - lowestDecade), 0, 1);
const depthWidth = () => $("depth").parentNode.clientWidth;
const depthX = i => PLOT.left + (depthWidth() - PLOT.left - 4) * (i + 0.5) / pairs.length;
const pairAt = x => clamp(Math.floor((x - PLOT.left) / (depthWidth() - PLOT.left - 4) * pairs.length), 0, pairs.length - 1);
const pairColour = pair => pair.error === null ? RED : {good: BLUE, first: "#b5179e", after: "#8b96a5"}[pair.state];
let shownPair = 0;

function errorAxes(canvas, width, leftText, rightText) {
  const c = pen(canvas, width, PLOT.height), room = (width - PLOT.left) / 2 - 8;
  for (let decade = lowestDecade; decade <= highestDecade; decade++) {
    box(c, RULE, PLOT.left, errorY(10 ** decade), width, 1);
    write(c, "1e" + decade, 0, errorY(10 ** decade));
  }
  if (pairs.some(pair => pair.error === null)) write(c, "infinite", 0, errorY(null));
  write(c, shortened(c, leftText, room), PLOT.left, PLOT.height - 8);
  write(c, shortened(c, rightText, room), width, PLOT.height - 8, QUIET, "right");
  return c;
}

function drawDepth() {
  const c = errorAxes($("depth"), depthWidth(), pairs[0].name, pairs.at(-1).name);
  box(c, CHOSEN, depthX(shownPair) - 4, 0, 8, PLOT.bottom);
  c.beginPath();
  pairs.forEach((pair, i) => pair.allowed && c.lineTo(depthX(i), errorY(pair.allowed)));
  c.strokeStyle = "#e69500";
  c.stroke();
  pairs.forEach((pair, i) => {
    const radius = pair.state === "first" ? 4 : 1.5;
    box(c, pairColour(pair), depthX(i) - radius, errorY(pair.error) - radius, 2 * radius, 2 * radius);
  });
}

function drawTokens(pair) {
  const errors = pair.token_errors, width = $("tokens").parentNode.clientWidth, bar = (width - PLOT.left) / errors.length;
  const ends = errors.length ? ["token 0", `token ${diff.tokens.aligned - 1}`] : ["No tokens", ""];
  const c = errorAxes($("tokens"), width, ...ends);
  errors.forEach((error, i) => {
    if (error !== null) box(c, pairColour(pair), PLOT.left + i * bar, errorY(error), Math.max(bar - 1, 1), PLOT.bottom + 1 - errorY(error));
  });
}

function showPair(i) {
  const pair = pairs[shownPair = i], error = pair.error === null ? "infinite" : number(pair.error);
  const bars = pair.token_errors.length && diff.tokens.in_bin > 1 ? ` A bar has the worst of ${diff.tokens.in_bin} tokens.` : "";
  $("pair").textContent = "Error by token: " + pair.name;
  $("twin").textContent = `With ${pair.other.name}, by ${pair.by}. Layout: ${pair.layout}. Error: ${error}.${bars}`;
  drawDepth();
  drawTokens(pair);
}

// If the chosen tap has no pair, the last one stays.
function showPort() {
  const i = pairs.findIndex(pair => isSameTap(pair, rows[view.row]));
  if (pairs.length) showPair(i >= 0 ? i : shownPair);
}

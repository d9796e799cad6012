// The chosen tap: its curve, the command that shows it, and its cells as a table.

const asideWidth = () => $("tap").clientWidth;
const tapAxis = () => stepAxis(52, asideWidth() - 2);

function drawTapCurve() {
  const height = Math.round(clamp(innerHeight * 0.18, 110, 240)), c = pen($("curve"), asideWidth(), height), bottom = height - 17;
  const axis = tapAxis(), value = statistics[$("statistic").value];
  const listed = [...columns.keys()].filter(i => bitsOf(view.row, i) && columns[i].end > view.steps.first && columns[i].first < view.steps.end);
  const numbers = listed.map(i => value(view.row, i)), xs = listed.map(i => axis.middle((columns[i].first + columns[i].last) / 2));
  const values = valueAxis(numbers.filter(x => Math.abs(x) < LARGEST_FLOAT), 22, bottom - 6);
  drawChosenStep(c, axis, 14, bottom);
  drawValueAxis(c, values, axis.left, axis.right);
  box(c, "#c3cad4", axis.left, bottom - 1, axis.right - axis.left, 1);
  drawStepTicks(c, axis, bottom);
  drawMarks(c, axis.middle, 14, bottom);
  write(c, $("statistic").value + (values.isLog ? " (log)" : ""), axis.left, 6);
  clipped(c, {...axis, top: 0, bottom}, () => {
    drawLine(c, numbers.map((x, i) => [xs[i], values.y(x)]), BLUE);
    listed.forEach((column, i) => {
      const alert = alertOf(bitsOf(view.row, column));
      if (alert) box(c, alert.colour, xs[i] - 1, 14, 3, 5);
    });
  });
}

function remarksOn(row, column) {
  const bits = bitsOf(row, column), found = ALERTS.filter(alert => bits & alert.bit).map(alert => alert.text);
  if (bits & MASKED) found.push("mask");
  return found.join(", ") + (bits & BAD && stepsInColumn > 1 ? " from " + stepOf(row, column, CELL.bad) : "");
}

// The step that matters most in a cell.
const keyStepOf = (row, column) => stepOf(row, column, bitsOf(row, column) & BAD ? CELL.bad : CELL.peak);

const MOST_RANKS_IN_COMMAND = 4;

// A cell stands for all ranks and calls, so only the cause's own cell has a command for one of them.
function showCommand(tap) {
  const quoted = text => "'" + text.replaceAll("'", "'\\''") + "'", bits = bitsOf(view.row, view.column);
  const cause = view.cause?.row === view.row && view.cause.step === view.step ? view.cause : {};
  const isOfB = tap.name_in_b !== undefined && !(bits & NONFINITE) && (bits & NONFINITE_IN_B || !(bits & RECORD));
  const side = cause.side ?? (isOfB ? 1 : 0), model = cause.model ?? (side ? tap.model_in_b : tap.model);
  const hasSiblings = rows.some(row => row !== tap && isSameTap({...row, index: tap.index}, tap));
  const ranks = run.rank_counts[side] > 1 && cause.ranks?.length <= MOST_RANKS_IN_COMMAND ? cause.ranks : [];
  const parts = [
    quoted(run.paths[side]),
    quoted(nameIn(side, tap)),
    hasSeveralModels && model && `--model ${quoted(model)}`,
    `--kind ${tap.kind}`,
    (hasSiblings || tap.index || tap.kind === "update") && `--index ${tap.index}`,
    `--step ${view.step}`,
    ...ranks.map(rank => `--rank ${rank}`),
    tap.last_call && Number.isInteger(cause.call) && `--call ${cause.call}`,
  ];
  $("command").replaceChildren("ringdump show");
  for (const part of parts.filter(Boolean)) {
    $("command").append(" ");
    add($("command"), "span", part); // A line breaks only between parts.
  }
}

// `choose` is called with the row and the column of a line that is clicked.
function showRecords(choose) {
  const {row} = view, listed = [...columns.keys()].filter(column => bitsOf(row, column));
  const names = {...(diff ? {error: "relative error"} : {}), largest: "largest magnitude", RMS: "RMS", mean: "mean"};
  const lines = fillTable($("records"), [stepsInColumn > 1 ? "steps" : "step", ...Object.keys(names), ""], listed.map(column =>
    [stepsText(columns[column]), ...Object.values(names).map(name => cellNumber(statistics[name](row, column))), remarksOn(row, column)]));
  lines.forEach((line, i) => line.onclick = () => choose(row, listed[i]));
  const line = lines[listed.indexOf(view.column)], list = $("records").parentNode;
  if (!line) return;
  line.className = "chosen";
  list.scrollTop = line.offsetTop - list.clientHeight / 2;
}

function showTap(choose) {
  const tap = rows[view.row];
  $("tap").textContent = labelOf(tap);
  $("shape").textContent = tap.dtype ? `${tap.dtype} [${tap.shape.join(", ")}]` : "It has no record.";
  drawTapCurve();
  showCommand(tap);
  showRecords(choose);
}

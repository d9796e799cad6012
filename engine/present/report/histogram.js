// The chosen tap's histogram by binary exponent, over the ranges of the narrow formats, and how it would fit each.
const BARS_HEIGHT = 60, RANGE_HEIGHT = 12, LABEL_WIDTH = 52;

function shareText([least, most]) {
  const percent = share => share > 0.99 && share < 1 ? ">99" : number(100 * share, share < 1 ? 2 : 3);
  if (!most) return "0";
  if (percent(least) === percent(most)) return percent(most) + "%";
  return least ? `${percent(least)}-${percent(most)}%` : `≤${percent(most)}%`;
}

// A bar's height is the root of its share, and at least a pixel, so that the tails show.
function barsOf({first, counts}) {
  const total = counts.reduce((sum, count) => sum + count, 0);
  return counts.map((count, i) => ({exponent: first + i, size: count && Math.sqrt(count / total)}));
}

function drawHistogram(shown, earlier) {
  const width = asideWidth(), base = BARS_HEIGHT + 2, rangesTop = base + 17;
  const c = pen($("histogram"), width, rangesTop + RANGE_HEIGHT * run.formats.length);
  const bars = barsOf(shown), outline = earlier ? barsOf(earlier) : [], all = [...bars, ...outline];
  const least = Math.min(...all.map(bar => bar.exponent - 1), ...run.formats.map(format => format.least)) - 1;
  const most = Math.max(...all.map(bar => bar.exponent), ...run.formats.map(format => format.most)) + 1;
  const x = exponent => LABEL_WIDTH + (width - LABEL_WIDTH - 2) * (exponent - least) / (most - least);
  const tallest = Math.max(...all.map(bar => bar.size)), y = size => base - (size && Math.max(1, BARS_HEIGHT * size / tallest));

  run.formats.forEach((format, i) => {
    const middle = rangesTop + RANGE_HEIGHT * (i + 0.5);
    write(c, format.name, LABEL_WIDTH - 5, middle, QUIET, "right");
    box(c, "#0b8a7a", x(format.least), middle - 2, x(format.most) - x(format.least), 4);
    for (const end of [format.least, format.most]) box(c, "#0b8a7a30", Math.round(x(end)), 0, 1, middle);
  });
  for (const {exponent, size} of bars) box(c, BLUE, x(exponent - 1), y(size), Math.max(1, x(1) - x(0) - 1), base - y(size));
  if (outline.length) {
    const corners = outline.flatMap(({exponent, size}) => [[x(exponent - 1), y(size)], [x(exponent), y(size)]]);
    c.beginPath();
    for (const corner of [[corners[0][0], base], ...corners, [corners.at(-1)[0], base]]) c.lineTo(...corner);
    c.strokeStyle = "#d9730d";
    c.stroke();
    write(c, `step ${earlier.step}`, 0, 20, "#d9730d");
  }
  write(c, `step ${shown.step}`, 0, 7, BLUE);
  box(c, "#c3cad4", LABEL_WIDTH, base, width - LABEL_WIDTH, 1);
  write(c, "log₂|x|", LABEL_WIDTH - 5, base + 10, QUIET, "right");
  for (const tick of roundTicks(least + 1, most - 1, width / 50, 1)) {
    box(c, QUIET, Math.round(x(tick)), base, 1, 3);
    write(c, tick, x(tick), base + 10, QUIET, "center");
  }
}

// The bars are those of the nearest step that the page has, and the outline is that of the tap's first.
function showHistogram() {
  const histograms = rows[view.row].histograms ?? [];
  $("exponents").hidden = !histograms.length;
  if (!histograms.length) return;
  const shown = mostOf(histograms, ({step}) => -Math.abs(step - view.step)), first = mostOf(histograms, ({step}) => -step);
  const note = !shown.counts.length ? ": none is finite and not zero" : shown.term ? ", of one term of a sum" : "";
  $("histogram-title").textContent = `Magnitudes at step ${shown.step}${note}`;
  drawHistogram(shown, first === shown ? undefined : first);
  fillTable($("fits"), ["cast to", "underflow", "saturate", "best scale", "underflow then"], shown.fits.map(([underflow, saturate, power, scaled], i) =>
    [run.formats[i].name, shareText(underflow), shareText(saturate), "2^" + power, shareText(scaled)]));
}

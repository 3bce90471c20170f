// The answers that the task has given to all its clients since it was last reset.

import { el, redrawing } from "../ui/dom.js";
import { bar, panel } from "../ui/parts.js";
import { count, labelText, number, percent } from "../ui/words.js";

const MIX_ROWS = 50;
const FIRST_SURE_BIN = 7; // the service calls a score below 0.7 doubtful

const sum = (counts) => counts.reduce((total, n) => total + n, 0);
const share = (part, whole) => (whole ? percent(part / whole) : "–");
const headline = (figure, note) => el("p.headline", {}, el("strong", {}, figure), ` ${note}`);

export function charts(task, signal) {
  const chart = (title, draw) => {
    const body = el("div.chart");
    const redraw = redrawing(body, draw);
    task.watch(signal, () => redraw(task.stats));
    return panel(title, body);
  };
  return el(
    "div.charts",
    {},
    classMix(task, signal),
    chart("Confidence", confidence),
    chart("Changed by learning", changes),
  );
}

/** Its list is never replaced, so it stays scrolled and focused under traffic. */
function classMix(task, signal) {
  const total = el("div");
  const list = el("ul.mix", { tabIndex: 0, ariaLabel: "Answers per class" });
  const drawTotal = redrawing(total, (answers) =>
    headline(number(answers), "so far, to all clients"),
  );
  const drawRows = redrawing(list, mixRows);
  task.watch(signal, () => {
    drawTotal(task.stats.answers);
    drawRows(task.stats);
  });
  return panel("Answers given", total, list);
}

function mixRows({ per_class: perClass, none }) {
  const rows = [...Object.entries(perClass), ...(none ? [[null, none]] : [])];
  rows.sort((a, b) => b[1] - a[1]);
  const most = Math.max(1, rows[0][1]);
  const row = ([label, n]) =>
    el("li", {}, el("span", {}, labelText(label)), bar(n / most), el("span", {}, number(n)));
  const rest =
    rows.length > MIX_ROWS && el("li.rest", {}, `and ${number(rows.length - MIX_ROWS)} rarer`);
  return [...rows.slice(0, MIX_ROWS).map(row), rest];
}

function confidence({ answers, confidence: bins }) {
  const most = Math.max(1, ...bins);
  const columns = bins.map((n, bin) =>
    column(
      bin < FIRST_SURE_BIN ? ".unsure" : "",
      n / most,
      `${10 * bin}–${10 * bin + 10}%: ${count(n, "answer")}`,
    ),
  );
  const unsure = share(sum(bins.slice(0, FIRST_SURE_BIN)), answers);
  return [headline(unsure, "scored below 70%"), ...plot(columns, ["0%", "50%", "100%"])];
}

/** What a cascade's companion answered alone has no zero-shot answer to differ from. */
const compared = ({ answers, by_companion: alone = 0 }) => answers - alone;
const changedShare = (stretch) => stretch.changed / Math.max(1, compared(stretch));

function changes(stats) {
  // At least a half, so that a few changes do not look like many.
  const top = Math.max(0.5, ...stats.series.map(changedShare));
  const columns = stats.series.map((stretch) =>
    column(
      "",
      changedShare(stretch) / top,
      `${number(stretch.changed)} of ${count(compared(stretch), "answer")}`,
    ),
  );
  const whose = stats.by_companion ? "of the full model's answers" : "of answers";
  const figure = headline(share(stats.changed, compared(stats)), whose);
  return [figure, ...plot(columns, ["first", "latest"])];
}

function column(classes, height, description) {
  const element = el(`li${classes}`, { title: description, ariaLabel: description });
  element.classList.toggle("zero", !height);
  element.style.setProperty("--to", height);
  return element;
}

const plot = (columns, ticks) => [
  el("ul.columns", {}, columns),
  el(
    "div.axis",
    { ariaHidden: "true" },
    ticks.map((tick) => el("span", {}, tick)),
  ),
];

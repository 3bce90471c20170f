// The answers that the task has given to all its clients since it was last reset.

import { el, redrawing } from "../ui/dom.js";
import { bar, panel } from "../ui/parts.js";
import { count, labelText, number, percent } from "../ui/words.js";

const MIX_ROWS = 50;
const FIRST_SURE_BIN = 7; // the service calls a score below 0.7 doubtful

const sum = (counts) => counts.reduce((total, n) => total + n, 0);
const headline = (figure, note) => el("p.headline", {}, el("strong", {}, figure), ` ${note}`);

export function charts(task, signal) {
  const element = el("div.charts");
  const draw = redrawing(element, (stats) => [classMix(stats), confidence(stats)]);
  task.watch(signal, () => {
    const scrolled = element.querySelector(".mix")?.scrollTop;
    draw(task.stats);
    element.querySelector(".mix").scrollTop = scrolled;
  });
  return element;
}

function classMix({ answers, per_class: perClass, none, changed }) {
  const rows = [...Object.entries(perClass), ...(none ? [[null, none]] : [])].sort(
    (a, b) => b[1] - a[1],
  );
  const most = Math.max(1, rows[0][1]);
  const row = ([label, n]) =>
    el("li", {}, el("span", {}, labelText(label)), bar(n / most), el("span", {}, number(n)));
  const rest =
    rows.length > MIX_ROWS && el("li.muted", {}, `and ${number(rows.length - MIX_ROWS)} rarer`);
  const note = answers ? `${percent(changed / answers)} changed by learning` : "so far";
  const list = el(
    "ul.mix",
    { tabIndex: 0, ariaLabel: "Answers per class" },
    rows.slice(0, MIX_ROWS).map(row),
    rest,
  );
  return panel("Answers given", headline(number(answers), note), list);
}

function confidence({ answers, confidence: bins }) {
  const most = Math.max(1, ...bins);
  const columns = bins.map((n, bin) => {
    const description = `${10 * bin}–${10 * bin + 10}%: ${count(n, "answer")}`;
    const column = el(bin < FIRST_SURE_BIN ? "li.unsure" : "li", {
      title: description,
      ariaLabel: description,
    });
    column.style.setProperty("--to", n / most);
    return column;
  });
  const axis = el(
    "div.axis",
    { ariaHidden: "true" },
    ["0%", "50%", "100%"].map((tick) => el("span", {}, tick)),
  );
  const unsure = answers ? percent(sum(bins.slice(0, FIRST_SURE_BIN)) / answers) : "–";
  return panel(
    "Confidence",
    headline(unsure, "scored below 70%"),
    el("ul.histogram", {}, columns),
    axis,
  );
}

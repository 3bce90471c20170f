// The report on the holdout labels: in full as a page, and in short beside every other.

import { el, redrawing } from "../ui/dom.js";
import { bar, emptyNote, panel, table } from "../ui/parts.js";
import { count, interval, labelText, number, percent } from "../ui/words.js";

const MATRIX_CLASSES = 10;
const LISTED_MIX_UPS = 15;
const LISTED_CLASSES = 200;

/** The interval as a band on a scale of 0 to 100%, with a dot for the figure itself. */
function range(share) {
  const band = bar(share.high, share.low);
  band.classList.add("range");
  band.style.setProperty("--at", share.value);
  return band;
}

function verdict({ accuracy, images, enough }) {
  const basis = count(images, "holdout label");
  if (enough)
    return [
      el(
        "p.headline",
        {},
        el("strong", {}, percent(accuracy.value)),
        ` likely ${interval(accuracy)}`,
      ),
      range(accuracy),
      el("small", {}, `On ${basis}`),
    ];
  const sofar = `Right on ${Math.round(accuracy.value * images)} of ${basis}, so anywhere in ${interval(accuracy)}`;
  return [
    el("p.headline.unsure", {}, "Too few labels to tell"),
    range(accuracy),
    el("small", {}, sofar),
  ];
}

export function accuracySummary(task) {
  const body = el("div.stack.tight");
  const draw = redrawing(body, (report) =>
    report?.accuracy
      ? verdict(report)
      : el("p.muted", {}, report ? "Not measured yet" : "Checking…"),
  );
  task.watch(task.signal, () => draw(task.report));
  const element = panel("Accuracy", body);
  element.classList.add("summary");
  return element;
}

export function accuracyPage({ task, signal }) {
  const element = el("div.stack");
  const measure = (classes, text) =>
    el(`a.button${classes}`, { href: `#${task.id}/measure` }, text);
  const draw = redrawing(element, (report) => {
    if (!report) return el("p.empty", {}, "Checking…");
    if (!report.accuracy) {
      const text =
        "Label a fair sample of the images, as a holdout. The task never learns from it, so it shows how it does on new ones.";
      return emptyNote("Not measured yet", text, measure(".primary", "Measure accuracy"));
    }
    return [
      overall(report, measure("", "Measure more")),
      perClass(report),
      confusions(report),
      acceptance(report),
    ];
  });
  task.watch(signal, () => draw(task.report && { ...task.report, version: null }));
  return element;
}

function overall(report, measureMore) {
  const zeroShot = { ...report, accuracy: report.zero_shot_accuracy };
  const side = (title, figures) => el("div.stack.tight", {}, el("h3", {}, title), verdict(figures));
  const comparison = el(
    "div.comparison",
    {},
    side("Now", report),
    side("By class names alone", zeroShot),
  );
  const notes = report.notes.map((note) => el("p.notice", {}, note));
  const reading = el("p.muted", {}, "The ranges are 95% intervals. More labels narrow them.");
  return panel(
    "How often it is right",
    comparison,
    notes,
    el("div.heading", {}, reading, measureMore),
  );
}

function perClass({ classes }) {
  const cell = (share) =>
    share
      ? el("div.share", {}, percent(share.value), el("small", {}, interval(share)), range(share))
      : "–";
  const weakestFirst = classes.toSorted((a, b) => (a.recall?.value ?? 2) - (b.recall?.value ?? 2));
  const rows = weakestFirst
    .slice(0, LISTED_CLASSES)
    .map((entry) => [
      labelText(entry.label),
      number(entry.images),
      cell(entry.recall),
      cell(entry.precision),
    ]);
  const rest =
    classes.length > LISTED_CLASSES &&
    el("p.muted", {}, `and ${number(classes.length - LISTED_CLASSES)} more`);
  return panel(
    "By class",
    table(["Class", "Labels", "Found (recall)", "Right when said (precision)"], rows),
    rest,
  );
}

function confusions({ confusions: cells }) {
  const labels = [...new Set(cells.flatMap(({ label, answer }) => [label, answer]))].sort();
  const mistakes = cells.filter(({ label, answer }) => label !== answer);
  if (!mistakes.length)
    return panel("Confusions", el("p.muted", {}, "It got none of the holdout labels wrong."));
  if (labels.length <= MATRIX_CLASSES) return panel("Confusions", matrix(labels, cells));
  const rows = mistakes
    .slice(0, LISTED_MIX_UPS)
    .map(({ label, answer, images }) => [labelText(label), labelText(answer), number(images)]);
  return panel("Commonest confusions", table(["You said", "It said", "Images"], rows));
}

function matrix(labels, cells) {
  const most = Math.max(...cells.map(({ images }) => images));
  const square = (label, answer) => {
    const images =
      cells.find((cell) => cell.label === label && cell.answer === answer)?.images ?? 0;
    const element = el(
      images ? (label === answer ? "div.hit" : "div.miss") : "div.muted",
      {},
      number(images),
    );
    element.style.setProperty("--to", images / most);
    return element;
  };
  const rows = labels.map((label) => [
    labelText(label),
    ...labels.map((answer) => square(label, answer)),
  ]);
  return el("div.matrix", {}, table(["You said ↓ It said →", ...labels.map(labelText)], rows));
}

function acceptance(report) {
  const line = ({ precision, threshold, share, images_needed: needed }) => {
    const outcome =
      threshold !== null
        ? `accept scores from ${threshold}, which is ${percent(share)} of the images.`
        : report.images < needed
          ? `it takes at least ${number(needed)} holdout labels to promise this.`
          : "no score can promise this yet. More labels may.";
    return el(
      "p",
      {},
      el("strong", {}, `To be right ${percent(precision)} of the time: `),
      outcome,
    );
  };
  return panel("Answers that need no checking", report.acceptance.map(line));
}

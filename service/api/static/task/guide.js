// What is happening to a task, and what to do next. The service gives most of the words.

import { el, redrawing } from "../ui/dom.js";
import { percent } from "../ui/words.js";

const GOOD_ACCURACY = 0.95;

const TEACH = { page: "teach", verb: "Label images" };
const MEASURE = { page: "measure", verb: "Measure accuracy" };
const EDIT_CLASSES = { page: "classes", verb: "Edit classes" };

/** The advice that leads from class names to a measured accuracy. A task has one at most. */
const STEPS = {
  send_images: { title: "Send images" },
  label_suggestions: { title: "Label a few images", ...TEACH },
  classes_without_examples: { title: "Cover every class", ...TEACH },
  measure_accuracy: { title: "Measure the accuracy", ...MEASURE },
  measure_more: { title: "Measure some more", ...MEASURE },
  teach_more: { title: "Teach it some more", ...TEACH },
};
const REMEDIES = {
  unreadable_names: EDIT_CLASSES,
  negated_name: EDIT_CLASSES,
  labels_set_aside: EDIT_CLASSES,
};

/** {title, message}, with the {page, verb} of a link if a page helps. */
export function nextStep({ status, report }) {
  if (status.frozen) {
    const message = "It answers, but learns from neither images nor labels until you unfreeze it.";
    return { title: "The task is frozen", message };
  }
  const advised = status.advice.find(({ code }) => code in STEPS);
  if (advised) return { ...STEPS[advised.code], message: advised.message };
  if (!report) return { title: "Checking…", message: "" };
  if (!report.enough) {
    return {
      ...STEPS.measure_accuracy,
      message: "Label a fair sample to see how often it is right.",
    };
  }
  const { accuracy } = report;
  const measured = `Its measured accuracy is ${percent(accuracy.value)}, and the true one very likely ${Math.floor(100 * accuracy.low)}% or more.`;
  if (accuracy.value <= GOOD_ACCURACY && status.method !== "zero_shot") {
    return {
      ...STEPS.teach_more,
      message: `${measured} If you need more, a few labels may well raise it.`,
    };
  }
  const message = `${measured} A snapshot lets you come back to this version, or take it elsewhere.`;
  return { title: "Ready to use", message, page: "snapshots", verb: "Take a snapshot" };
}

function remarks({ advice, withheld }) {
  const others = advice
    .filter(({ code }) => !(code in STEPS))
    .map(({ code, message }) => ({ message, ...REMEDIES[code] }));
  return withheld
    ? [{ message: `The last update was not used. ${withheld.message}` }, ...others]
    : others;
}

export function guidePanel(task) {
  const element = el("section.panel.guide", { ariaLabel: "Next step" });
  const link = (classes, { page, verb }) =>
    page && el(`a${classes}.to-${page}`, { href: `#${task.id}/${page}` }, verb);
  const draw = redrawing(element, (step, notes) => [
    el("p.eyebrow", {}, "Next step"),
    el("h2", {}, step.title),
    el("p", {}, step.message),
    link(".button.primary", step),
    ...notes.map((note) => el("p.remark", {}, note.message, " ", link("", note))),
  ]);
  task.watch(task.signal, () => draw(nextStep(task), remarks(task.status)));
  return element;
}

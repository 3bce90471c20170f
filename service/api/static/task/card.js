// One image with its answer and the user's label. Labelling it never changes its size.

import { action, errorLine } from "../ui/actions.js";
import { button, el, redrawing, setText } from "../ui/dom.js";
import { bar } from "../ui/parts.js";
import { imageName, labelText, percent } from "../ui/words.js";
import { NO_CLASS, pickClass } from "./chooser.js";

function answerLines({ label, score, zero_shot: zeroShot }) {
  return [
    el("p.answer", {}, el("strong", {}, labelText(label)), el("span", {}, percent(score))),
    bar(score),
    zeroShot &&
      zeroShot.label !== label &&
      el("small.before", {}, `By name alone: ${labelText(zeroShot.label)}`),
    !zeroShot && el("small.before", {}, "By the companion alone"),
  ];
}

export function imageCard(image, { task, thumbnails, signal }) {
  const name = imageName(image);
  const [problem, answer, given] = [errorLine(), el("div.answer-lines"), el("span")];
  const drawAnswer = redrawing(answer, answerLines);

  async function save(example) {
    await task.setLabel(image.image_id, example);
    show({ ...image, example });
    element.dispatchEvent(new Event("labelled", { bubbles: true }));
    task.refresh();
  }

  const labelAs = (label) => save({ label, holdout: image.example?.holdout ?? false });

  async function pick() {
    const choice = await pickClass({
      title: "What is this?",
      picture: thumbnails.frame(image, name),
      classes: task.status.classes,
      likely: image.top.map(({ label }) => label),
      extras: [NO_CLASS],
      signal,
    });
    if (choice) await labelAs(choice.label);
  }

  async function takeBack() {
    await save(null);
    other.focus({ preventScroll: true }); // the button that had the focus is hidden now
  }

  const right = button(
    "",
    "Right",
    action(problem, () => labelAs(image.label)),
  );
  const other = button("", "Other…", action(problem, pick), {
    ariaLabel: `Other label for ${name}`,
  });
  const remove = button(".quiet", "×", action(problem, takeBack), {
    ariaLabel: `Remove the label of ${name}`,
    title: "Remove the label",
  });
  const tag = el("p.tag", {}, given, remove);
  const filename = el("small.filename", { title: name }, name.split("/").at(-1));
  const element = el(
    "li.card",
    {},
    thumbnails.frame(image),
    tag,
    answer,
    filename,
    el("div.verdict", {}, right, other),
    problem,
  );

  function show(latest) {
    image = latest;
    const { example, label, held } = image;
    drawAnswer(image);
    tag.hidden = !example;
    if (example)
      setText(given, `${example.holdout ? "Holdout" : "Label"}: ${labelText(example.label)}`);
    element.classList.toggle("disputed", Boolean(example) && example.label !== label);
    right.ariaLabel = `Right: label ${name} as ${labelText(label)}`;
    right.disabled = other.disabled = !held;
    element.title = held
      ? ""
      : "The task did not keep this image. To label it, send it again while the task is not frozen.";
  }

  return { element, show };
}

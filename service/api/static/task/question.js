// One image of a round, with the classes to choose from.

import { button, el } from "../ui/dom.js";
import { imageName, labelText } from "../ui/words.js";
import { classFinder, className, NO_CLASS } from "./chooser.js";

const NUMBER_KEYS = 9;
const KEY_CAPS = { Backspace: "⌫", ArrowRight: "→" };

function keyButton(classes, key, content, onclick, properties) {
  const cap = el("kbd", { ariaHidden: "true" }, KEY_CAPS[key] ?? key);
  // The second half of a double click would land on the next image.
  const once = (event) => event.detail > 1 || onclick();
  return button(classes, [cap, content].flat(), once, { ariaKeyShortcuts: key, ...properties });
}

/** Always in the task's own order, so that fingers can learn the keys. */
function numberedClasses(classes, choose) {
  const numbered = classes.map((entry, place) =>
    keyButton("", `${place + 1}`, className(entry), () => choose({ label: entry.id })),
  );
  return el(
    "div.choices",
    {},
    numbered,
    keyButton(".muted", "0", NO_CLASS.text, () => choose(NO_CLASS.choice)),
  );
}

function hint(image, purpose) {
  if (purpose === "teach") return `Its guess: ${labelText(image.label)}`;
  if (purpose === "recheck")
    return `You said “${labelText(image.example.label)}”, but it looks like “${labelText(image.label)}”.`;
  return "Label the hard ones too, or the figure will be too high.";
}

/** It also fetches the coming pictures, so that each is there when its turn comes. */
function filmstrip(round, thumbnails) {
  const state = (place) =>
    place === round.verdicts.length ? ".current" : round.verdicts[place] ? ".done" : "";
  return el(
    "ol.filmstrip",
    { ariaHidden: "true" },
    round.images.map((image, place) => el(`li${state(place)}`, {}, thumbnails.frame(image))),
  );
}

export function questionView({ round, purpose, thumbnails, advance }) {
  const [image, { classes }] = [round.current, round.task.status];
  const step = (change) => (choice) => {
    change(choice);
    advance();
  };
  const choose = step(({ label }) => round.label(label));
  const likely = purpose === "measure" ? [] : image.top.map(({ label }) => label);
  const choices =
    classes.length > NUMBER_KEYS
      ? classFinder({ classes, likely, extras: [NO_CLASS], choose })
      : numberedClasses(classes, choose);

  const mayPass = purpose !== "measure" || !image.thumbnail;
  const undo = keyButton(
    ".quiet",
    "Backspace",
    "Undo",
    step(() => round.undo()),
    { disabled: !round.verdicts.length },
  );
  const pass =
    mayPass &&
    keyButton(
      ".quiet",
      "ArrowRight",
      purpose === "recheck" ? "Keep my label" : "Skip",
      step(() => round.pass()),
    );

  const place = `Image ${round.verdicts.length + 1} of ${round.images.length}`;
  const figure = el(
    "figure",
    {},
    thumbnails.frame(image, imageName(image)),
    el("figcaption.filename", {}, imageName(image)),
  );
  const ask = el(
    "div.ask",
    {},
    el("p.eyebrow", {}, place),
    el("h2", {}, "What is this?"),
    el("p.muted", {}, hint(image, purpose)),
    choices,
    el("div.row", {}, undo, pass),
  );
  return [
    el("div.question", { tabIndex: -1, role: "group", ariaLabel: place }, figure, ask),
    filmstrip(round, thumbnails),
  ];
}

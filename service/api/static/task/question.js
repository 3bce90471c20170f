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
  if (purpose === "measure") return "Label the hard ones too, or the figure will be too high.";
  const [given, likely] = [image.example.label, image.label].map(labelText);
  return `You said “${given}”, but it looks like “${likely}”.`;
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

  const [undo, pass] = [step(() => round.undo()), step(() => round.pass())];
  const passText = purpose === "recheck" ? "Keep my label" : "Skip";
  // Skipping what is hard to tell would make a fair sample an easy one.
  const mayPass = purpose !== "measure" || !image.thumbnail;
  const moves = [
    keyButton(".quiet", "Backspace", "Undo", undo, { disabled: !round.verdicts.length }),
    mayPass && keyButton(".quiet", "ArrowRight", passText, pass),
  ];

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
    el("div.row", {}, moves),
  );
  return [
    el("div.question", { tabIndex: -1, role: "group", ariaLabel: place }, figure, ask),
    filmstrip(round, thumbnails),
  ];
}

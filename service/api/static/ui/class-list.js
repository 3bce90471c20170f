// A box for a list of classes, which shows how the server reads it.

import { json } from "../api.js";
import { inTurn } from "../timing.js";
import { el, fill } from "./dom.js";
import { field, textIn } from "./fields.js";
import { count, number } from "./words.js";

const SHOWN = 100;
const TYPING_PAUSE_MS = 200;

function reading({ classes, notes }) {
  const chips = classes
    .slice(0, SHOWN)
    .map(({ id, name }) => el("li", {}, id === name ? id : `${id}: ${name}`));
  return [
    el("p.muted", {}, `Read as ${count(classes.length, "class", "classes")}`),
    el("ul.chips", {}, chips),
    classes.length > SHOWN && el("p.muted", {}, `and ${number(classes.length - SHOWN)} more`),
    ...notes.map((note) => el("p.notice", {}, note)),
  ];
}

export function classListField() {
  const input = el("textarea", { rows: 4, placeholder: "cardboard\nglass\nmetal" });
  const preview = el("div.preview", { role: "status" });
  let shownText, timer;

  const read = (text) => json("POST", "classes", { body: { text } });
  const show = inTurn(async () => {
    const text = input.value;
    try {
      fill(preview, text.trim() ? reading(await read(text)) : []);
      shownText = text;
    } catch (error) {
      fill(preview, el("p.notice", {}, error.message));
    }
  });
  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(show, TYPING_PAUSE_MS);
  };

  async function classes() {
    textIn(input, "List at least one class.");
    const wasSeen = shownText === input.value;
    const found = await read(input.value);
    if (wasSeen || !found.notes.length) return found.classes;
    await show();
    throw new Error("Check how the list was read, then go on.");
  }

  const hint = "One on each line, or paste a list or a column.";
  return { element: el("div", {}, field("Classes", input, hint), preview), classes };
}

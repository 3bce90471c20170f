// Choosing a class by typing part of it. A choice is {label}, or whatever an extra carries.

import { openDialog } from "../ui/dialogs.js";
import { button, el, fill } from "../ui/dom.js";
import { labelText, number } from "../ui/words.js";

const SHOWN = 30;

export const NO_CLASS = { text: labelText(null), choice: { label: null } };

const plain = (text) =>
  text
    .normalize("NFD")
    .replace(/\p{Diacritic}/gu, "")
    .toLowerCase()
    .trim();

/** Lower is better, so that typing a whole name never picks a longer one that contains it. */
function distance({ id, name }, query) {
  const [texts, wanted] = [[id, name].map(plain), plain(query)];
  const tests = [
    id === query,
    texts[0] === wanted,
    texts[1] === wanted,
    texts.some((text) => text.startsWith(wanted)),
    texts.some((text) => text.includes(wanted)),
  ];
  return tests.indexOf(true);
}

function matching(classes, likely, query) {
  const likelihood = ({ id }) => (likely.includes(id) ? likely.indexOf(id) : likely.length);
  const rank = query ? (entry) => distance(entry, query) : likelihood;
  const ranked = classes.map((entry) => [rank(entry), entry]).filter(([place]) => place >= 0);
  return ranked.sort(([a], [b]) => a - b).map(([, entry]) => entry);
}

export const className = ({ id, name }) => el("span", {}, id, name !== id && el("small", {}, name));

export function classFinder({ classes, likely = [], extras = [], choose }) {
  const input = el("input", {
    type: "search",
    ariaLabel: "Find a class",
    placeholder: "Type a class, then Enter",
    autocomplete: "off",
  });
  const list = el("div.choices");
  let found;

  function search() {
    found = matching(classes, likely, input.value.trim());
    fill(
      list,
      found
        .slice(0, SHOWN)
        .map((entry) => button("", className(entry), () => choose({ label: entry.id }))),
      found.length > SHOWN && el("p.muted", {}, `and ${number(found.length - SHOWN)} more`),
      !found.length && el("p.muted", {}, "No class has that in its name."),
    );
  }

  function chooseBest(event) {
    event.preventDefault();
    if (input.value.trim() && found.length) choose({ label: found[0].id });
  }

  input.oninput = search;
  search();
  const others = el(
    "div.row",
    {},
    extras.map(({ text, choice }) => button("", text, () => choose(choice))),
  );
  return el("form.finder", { onsubmit: chooseBest }, input, list, others);
}

/** Resolves to the choice, or to undefined if the dialog is dismissed. */
export function pickClass({ title, picture, signal, ...options }) {
  return openDialog(title, signal, (close) => {
    const finder = classFinder({ ...options, choose: close });
    finder.lastChild.append(button(".push", "Cancel", () => close()));
    return el("div.stack", {}, picture, finder);
  });
}

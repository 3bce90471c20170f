// A card for each image, with both answers and the means to correct them.

import { $, action, el, labelText, openDialog, percent, setChildren } from "./dom.js";
import { isChanged } from "./stream.js";

const PAGE = 60;
const CHOICES = 40;
const UNSURE_BELOW = 0.6;
const FILTERS = {
  all: () => true,
  changed: isChanged,
  unsure: ({ answer }) => answer?.score < UNSURE_BELOW,
  failed: ({ error }) => error,
};

const cards = new WeakMap();
let shown = PAGE;
let current;

export function renderGallery(stream, task) {
  if (stream !== current?.stream) shown = PAGE;
  current = { stream, task };
  $("#answers").hidden = !stream.items.length;
  for (const input of $("#filters").elements) {
    input.nextElementSibling.textContent = stream.items.filter(FILTERS[input.value]).length;
  }
  const matching = stream.items.filter(FILTERS[$("#filters :checked").value]).reverse();
  setChildren($("#cards"), matching.slice(0, shown).map(cardFor));
  $("#no-cards").hidden = matching.length > 0;
  $("#more").hidden = matching.length <= shown;
}

function showFirst(howMany) {
  shown = howMany;
  renderGallery(current.stream, current.task);
}

$("#filters").onchange = () => showFirst(PAGE);
$("#more").onclick = () => showFirst(shown + PAGE);

function showFile(image, file) {
  const release = () => URL.revokeObjectURL(image.src);
  image.onload = release;
  image.onerror = () => {
    release();
    image.hidden = true; // HEIC and TIFF, which the server reads and most browsers do not
  };
  return Object.assign(image, { hidden: false, src: URL.createObjectURL(file) });
}

function cardFor(item) {
  const outcome = item.error ?? item.answer;
  if (cards.get(item)?.outcome !== outcome) {
    cards.set(item, { outcome, element: item.error ? failedCard(item) : answeredCard(item) });
  }
  const { element } = cards.get(item);
  if (!item.error) markLabel(element, item);
  return element;
}

function figure(file, ...contents) {
  const caption = el("figcaption", { title: file.webkitRelativePath || file.name }, file.name);
  return el("figure", {}, ...contents, caption);
}

function failedCard({ file, error }) {
  return el("li", { className: "card failed" }, figure(file), el("p", {}, error.message));
}

function answeredCard(item) {
  const { file, answer } = item;
  const correct = (choose) =>
    action(async () => {
      const label = await choose();
      if (label !== undefined) await current.stream.correct(item, label);
    });
  // The two likeliest fixes take one click: the answer itself, and its closest rival.
  const rivals = [answer.zero_shot, ...answer.top].map(({ label }) => label);
  const offered = [...new Set([answer.label, ...rivals])].slice(0, 2).map((label) => {
    const title = `Label ${file.name} as ${labelText(label)}`;
    const properties = { title, ariaLabel: title, label, onclick: correct(() => label) };
    return el("button", properties, labelText(label));
  });
  const title = `Choose another label for ${file.name}`;
  const other = el("button", { title, ariaLabel: title, onclick: correct(() => pick(item)) }, "…");
  return el(
    "li",
    { className: isChanged(item) ? "card changed" : "card" },
    figure(file, showFile(el("img", { alt: "", decoding: "async" }), file), el("mark", {})),
    el("dl", {}, side("adapted", "Adapted", answer), side("zero-shot", "Zero-shot", answer.zero_shot)),
    el("div", { className: "labels" }, ...offered, other),
  );
}

function side(className, title, { label, score }) {
  return el(
    "div",
    { className },
    el("dt", {}, title, el("span", {}, percent(score))),
    el("dd", { title: labelText(label) }, labelText(label)),
    el("dd", { ariaHidden: "true" }, el("progress", { value: score })),
  );
}

function markLabel(card, item) {
  const labelled = item.label !== undefined;
  card.classList.toggle("labelled", labelled);
  const change = isChanged(item) ? "Changed" : "";
  $("mark", card).textContent = labelled ? `You: ${labelText(item.label)}` : change;
  for (const button of card.querySelectorAll(".labels button:not(:last-child)")) {
    button.ariaPressed = String(button.label === item.label);
  }
}

/** A class id, null for none of them, or undefined if the user thinks better of it. */
async function pick({ file, answer }) {
  const dialog = $("#picker");
  const scores = new Map(answer.top.map(({ label, score }) => [label, score]));
  const classes = current.task.classes.toSorted(
    (a, b) => (scores.get(b.id) ?? -1) - (scores.get(a.id) ?? -1),
  );
  let chosen;
  const choose = (label) => () => {
    chosen = label;
    dialog.close();
  };
  const search = Object.assign($("input", dialog), { value: "" });
  search.oninput = () => {
    const words = search.value.trim().toLowerCase();
    const found = classes.filter(({ id, name }) => `${id} ${name}`.toLowerCase().includes(words));
    const buttons = found.slice(0, CHOICES).map(({ id }) => {
      const score = scores.has(id) && el("span", { className: "muted" }, percent(scores.get(id)));
      return el("button", { onclick: choose(id) }, id, score);
    });
    $(".choices", dialog).replaceChildren(...buttons);
  };
  search.oninput();
  $("form", dialog).onsubmit = action(() => $(".choices button", dialog)?.click());
  $("#no-class").onclick = choose(null);
  showFile($("img", dialog), file);
  await openDialog(dialog);
  return chosen;
}

// Pieces that several views share.

import { el, setText } from "./dom.js";

/** A view with nothing to show but a few words, and perhaps a way on. */
export const blank = (title, text, ...controls) =>
  el(
    "section.blank",
    {},
    el("img", { src: "static/icon.svg", alt: "", width: 48, height: 48 }),
    el("h1", {}, title),
    el("p", {}, text),
    controls,
  );

export const emptyNote = (title, text, ...controls) =>
  el("div.empty", {}, el("h2", {}, title), el("p", {}, text), el("div.row", {}, controls));

export const panel = (title, ...content) =>
  el("section.panel", { ariaLabel: title }, el("h2", {}, title), ...content);

/** A bar from `from` to `to`, as shares of its track. The figure is always written beside it. */
export function bar(to, from = 0) {
  const filled = el("span");
  filled.style.setProperty("--from", from);
  filled.style.setProperty("--to", to);
  return el("div.bar", { ariaHidden: "true" }, filled);
}

export function table(headings, rows) {
  const head = el(
    "tr",
    {},
    headings.map((heading) => el("th", { scope: "col" }, heading)),
  );
  const line = ([name, ...cells]) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, name),
      cells.map((cell) => el("td", {}, cell)),
    );
  // It can take the focus, so that a keyboard can scroll it.
  return el(
    "div.scroller",
    { tabIndex: 0 },
    el("table", {}, el("thead", {}, head), el("tbody", {}, rows.map(line))),
  );
}

export function stateBadge() {
  const element = el("span.badge");
  return {
    element,
    show({ frozen, learning }) {
      element.dataset.state = frozen ? "Frozen" : learning ? "Learning" : "Up to date";
      setText(element, element.dataset.state);
    },
  };
}

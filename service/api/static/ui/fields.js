// Form fields, and the checks that can be put better here than in the server's refusal.

import { el } from "./dom.js";

export const IDENTIFIER = /^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$/;

export function field(label, input, hint) {
  if (hint) input.ariaDescription = hint;
  return el(
    "div.field",
    {},
    el("label", {}, el("span", {}, label), input),
    hint && el("small", {}, hint),
  );
}

export const checkbox = (label, input) => el("label.check", {}, input, label);

export const linesIn = (input) =>
  input.value
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

function refuse(input, message) {
  input.focus();
  throw new Error(message);
}

export function textIn(input, whenEmpty) {
  return input.value.trim() || refuse(input, whenEmpty);
}

export function identifierIn(input) {
  const name = textIn(input, "Give it a name.");
  if (IDENTIFIER.test(name)) return name;
  return refuse(
    input,
    "A name has up to 64 letters, digits, dots and dashes, no spaces, and a letter or digit first.",
  );
}

export function templatesIn(input) {
  const lines = linesIn(input);
  if (!lines.length || lines.some((line) => line.split("{}").length !== 2)) {
    refuse(input, "A template needs exactly one {}, where the class goes.");
  }
  return lines.length > 1 ? lines : lines[0];
}

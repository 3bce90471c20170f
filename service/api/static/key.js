// Asks for the API key.

import { key, request } from "./api.js";
import { action, errorLine } from "./ui/actions.js";
import { el } from "./ui/dom.js";
import { blank } from "./ui/parts.js";

export function keyView(unlock) {
  const input = el("input", {
    type: "password",
    ariaLabel: "API key",
    placeholder: "API key",
    autofocus: true,
  });
  const problem = errorLine();

  async function tryKey() {
    // Anything else cannot go in a header, and would fail every request.
    if (!/^[ -~]+$/.test(input.value))
      throw new Error("Type the key, in plain letters, digits and signs.");
    key.value = input.value.trim();
    await request("GET", "tasks").catch((error) => {
      if (error.status === 401) throw new Error("The server did not accept that key.");
      if (error.status === 403)
        throw new Error("That is a limited key. The console needs the full one.");
      throw error;
    });
    unlock();
  }

  const submit = el("button.primary", {}, "Continue");
  return blank(
    "This server needs a key",
    "It is the value of CLIPSHIFT_API_KEY. Only this tab keeps it.",
    el("form.row", { onsubmit: action(problem, tryKey) }, input, submit),
    problem,
  );
}

// Dialogs are made for one use and close with `signal`, so none outlives the view that it acts on.

import { action, errorLine } from "./actions.js";
import { button, el } from "./dom.js";

/** `build(close)` gives the content. Resolves to what `close` got, or undefined if dismissed. */
export function openDialog(title, signal, build) {
  if (signal.aborted) return Promise.resolve();
  const { promise, resolve } = Promise.withResolvers();
  const dialog = el("dialog", { ariaLabel: title });
  const dismiss = () => close();
  function close(result) {
    signal.removeEventListener("abort", dismiss);
    dialog.close(); // which gives the focus back
    dialog.remove();
    resolve(result);
  }
  dialog.append(el("h2", {}, title), build(close));
  dialog.onclose = dismiss;
  signal.addEventListener("abort", dismiss);
  document.body.append(dialog);
  dialog.showModal();
  return promise;
}

/** Stays open, with the reason, if `submit` fails. Resolves to whether it went through. */
export async function formDialog({ title, content, verb, danger, submit, signal }) {
  const done = await openDialog(title, signal, (close) => {
    const problem = errorLine();
    const onsubmit = action(problem, async () => {
      await submit?.();
      close(true);
    });
    const go = el(danger ? "button.destructive" : "button.primary", {}, verb);
    const buttons = el(
      "div.row.end",
      {},
      button("", "Cancel", () => close()),
      go,
    );
    return el("form.stack", { onsubmit }, content, problem, buttons);
  });
  return Boolean(done);
}

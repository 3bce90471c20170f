// What every button that calls the server does.

import { el, setText } from "./dom.js";

export const errorLine = () => el("p.error", { role: "alert" });

/** An event handler that runs once at a time, looks busy meanwhile, and fails in `problem`. */
export function action(problem, work) {
  return async (event) => {
    event.preventDefault();
    const control = event.submitter ?? event.currentTarget;
    // The server may answer between the halves of a double click, and the second would undo the first.
    if (control.ariaBusy || event.detail > 1) return;
    control.ariaBusy = "true";
    setText(problem, "");
    try {
      await work();
    } catch (error) {
      setText(problem, error.message);
      problem.scrollIntoView({ block: "nearest" });
    } finally {
      control.ariaBusy = null;
    }
  };
}

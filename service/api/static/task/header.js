// A task's name and state, and the actions on the whole of it.

import { action, errorLine } from "../ui/actions.js";
import { formDialog } from "../ui/dialogs.js";
import { button, el, setText } from "../ui/dom.js";
import { stateBadge } from "../ui/parts.js";
import { count, percent } from "../ui/words.js";
import { uploadTo } from "../upload/upload.js";

export function taskHeader(task) {
  const [badge, facts, problem] = [stateBadge(), el("p.muted.facts"), errorLine()];
  const freeze = button(
    "",
    "",
    action(problem, () => task.change("PATCH", "", { frozen: freeze.value === "freeze" })),
  );

  task.watch(task.signal, () => {
    const { frozen, images_seen: seen, version, model, method, cascade } = task.status;
    badge.show(task.status);
    const usual = [`${count(seen, "image")} seen`, `version ${version}`, model, method];
    setText(facts, [...usual, ...(cascade ? cascadeFacts(cascade) : [])].join(" · "));
    setText(freeze, frozen ? "Unfreeze" : "Freeze");
    freeze.value = frozen ? "unfreeze" : "freeze";
    freeze.title = frozen ? "Learn again" : "Keep answering, and stop learning";
  });

  const name = el("div", {}, el("div.row", {}, el("h1", {}, task.id), badge.element), facts);
  const reset = button(
    "",
    "Reset",
    action(problem, () => askToReset(task)),
  );
  const remove = button(".danger", "Delete", () => askToDelete(task));
  return el("header.heading", {}, name, el("div.row", {}, freeze, reset, remove), problem);
}

function cascadeFacts({ deferred, agreement }) {
  return [
    deferred === null ? "cascade" : `cascade defers ${percent(deferred)}`,
    ...(agreement === null ? [] : [`agrees on ${percent(agreement)}`]),
  ];
}

async function askToReset(task) {
  const { examples } = await task.read("/examples");
  const teaching = examples.filter((example) => !example.holdout && !example.set_aside).length;
  const when = task.status.frozen ? "once it is unfrozen" : "at once";
  const outcome = teaching
    ? `It keeps your ${count(examples.length, "label")} and learns from them again ${when}, so it will not be back to names alone.`
    : "It then answers from the class names alone.";
  const forgotten =
    "The task forgets its unlabelled images and what it learned, and the charts start again.";
  formDialog({
    title: `Reset ${task.id}?`,
    content: el("p", {}, `${forgotten} ${outcome} Snapshots stay.`),
    verb: "Reset",
    danger: true,
    submit: () => task.change("POST", "/reset"),
    signal: task.signal,
  });
}

function askToDelete(task) {
  formDialog({
    title: `Delete ${task.id}?`,
    content: el(
      "p",
      {},
      "Its images, labels and snapshots go with it, and clients that use it will get errors. This cannot be undone.",
    ),
    verb: "Delete",
    danger: true,
    async submit() {
      await task.write("DELETE", "");
      uploadTo(task.id).discard();
      if (!task.signal.aborted) location.hash = "";
    },
    signal: task.signal,
  });
}

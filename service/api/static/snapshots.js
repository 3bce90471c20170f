// The dialog in which snapshots are taken, restored, downloaded and deleted.

import { json, request, taskPath } from "./api.js";
import { $, action, confirmed, el, openDialog, toast } from "./dom.js";

const dialog = $("#snapshots");
const WHEN = { dateStyle: "medium", timeStyle: "short" };

/** Resolves when the dialog closes. */
export async function manageSnapshots(task) {
  const form = $("form", dialog);
  form.onsubmit = action(async () => {
    await json("POST", taskPath(task, "snapshots"), { name: form.elements.snapshot.value });
    form.reset();
    await list(task);
  });
  await list(task);
  await openDialog(dialog);
}

async function list(task) {
  const { snapshots } = await json("GET", taskPath(task, "snapshots"));
  const rows = snapshots.toReversed().map((snapshot) => row(task, snapshot));
  const none = el("li", { className: "muted" }, "No snapshots yet.");
  $("ul", dialog).replaceChildren(...(rows.length ? rows : [none]));
}

function row(task, { name, version, created }) {
  const path = taskPath(task, "snapshots", name);
  const button = (verb, work, className = "quiet") =>
    el("button", { className, ariaLabel: `${verb} ${name}`, onclick: action(work) }, verb);

  async function restore() {
    const consequence = `It replaces what ${task} has learned since. Your labels stay.`;
    if (!(await confirmed(`Restore ${name}?`, consequence, "Restore"))) return;
    const restored = await json("POST", `${path}/restore`);
    dialog.close();
    toast(`Restored ${name} as version ${restored.version}.`);
  }

  // Fetched, because a plain link could not carry the key.
  async function download() {
    const href = URL.createObjectURL(await (await request("GET", path)).blob());
    el("a", { href, download: `${task}-${name}.safetensors` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }

  async function remove() {
    if (!(await confirmed(`Delete ${name}?`, "This cannot be undone.", "Delete"))) return;
    await request("DELETE", path);
    await list(task);
    $("input", dialog).focus();
  }

  const facts = `Version ${version} · ${new Date(created).toLocaleString([], WHEN)}`;
  return el(
    "li",
    {},
    el("div", {}, el("strong", {}, name), el("p", { className: "muted" }, facts)),
    button("Restore", restore),
    button("Download", download),
    button("Delete", remove, "quiet danger"),
  );
}

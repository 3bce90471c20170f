// The Snapshots page: take, import, download, restore and delete.

import { inTurn } from "../timing.js";
import { action, errorLine } from "../ui/actions.js";
import { formDialog } from "../ui/dialogs.js";
import { button, el, KeyedList, saveFile, setText } from "../ui/dom.js";
import { checkbox, field, identifierIn } from "../ui/fields.js";
import { panel } from "../ui/parts.js";
import { fileSize, moment } from "../ui/words.js";

export function snapshotsPage({ task, signal }) {
  const name = el("input", {
    ariaLabel: "Snapshot name",
    placeholder: "before-launch",
    autocomplete: "off",
  });
  const [problem, listProblem, none] = [
    errorLine(),
    errorLine(),
    el("p.muted", { hidden: true }, "There are none yet."),
  ];
  const rows = new KeyedList(
    el("ul.rows"),
    (snapshot) => snapshot.name + snapshot.checksum,
    (snapshot) => snapshotRow(snapshot, task, signal),
  );

  const list = inTurn(async () => {
    try {
      const { snapshots } = await task.read("/snapshots");
      rows.show(snapshots.toSorted((a, b) => b.created.localeCompare(a.created)));
      none.hidden = snapshots.length > 0;
      setText(listProblem, "");
    } catch (error) {
      setText(listProblem, error.message);
    }
  });

  async function take() {
    await task.change("POST", "/snapshots", { name: identifierIn(name) });
    name.value = "";
  }

  task.watch(signal, list);
  const about = el(
    "p.muted",
    {},
    "A snapshot is the whole task in one file: classes, labels and what it learned. It holds embeddings of your images, but no pictures.",
  );
  const importing = button("", "Import a file…", () => askToImport(task, signal));
  const form = el(
    "form.row",
    { onsubmit: action(problem, take) },
    name,
    el("button.primary", {}, "Take snapshot"),
    importing,
  );
  return el(
    "div.stack",
    {},
    panel("Keep this version", about, form, problem),
    panel("Snapshots", rows.element, none, listProblem),
  );
}

function askToImport(task, signal) {
  const [file, name] = [
    el("input", { type: "file", accept: ".safetensors" }),
    el("input", { autocomplete: "off" }),
  ];
  file.onchange = () => {
    const stem = file.files[0]?.name.replace(/\.safetensors$/, "") ?? "";
    name.value = stem
      .replace(/[^\w.-]+/g, "-")
      .replace(/^[._-]+/, "")
      .slice(0, 64);
  };
  function submit() {
    if (!file.files.length) throw new Error("Choose a snapshot file.");
    return task.change("PUT", `/snapshots/${identifierIn(name)}`, file.files[0]);
  }
  const content = [
    field("File", file),
    field("Name", name, "Importing changes no answer until you restore it."),
  ];
  formDialog({ title: "Import a snapshot", content, verb: "Import", submit, signal });
}

function snapshotRow({ name, version, created, bytes, automatic }, task, signal) {
  const [path, problem, outcome] = [
    `/snapshots/${name}`,
    errorLine(),
    el("p.success", { role: "status" }),
  ];

  async function download() {
    saveFile(await task.download(path), `${task.id}-${name}.safetensors`);
  }

  async function restore() {
    const keepLabels = el("input", { type: "checkbox" });
    const text =
      "The task becomes what the snapshot was: its classes, labels and answers. What it is now is first kept as a backup.";
    const content = [
      el("p", {}, text),
      checkbox("Also keep the labels that it has now", keepLabels),
    ];
    if (!(await formDialog({ title: `Restore ${name}?`, content, verb: "Restore", signal })))
      return;
    setText(outcome, "");
    const { backup } = await task.change(
      "POST",
      `${path}/restore?keep_labels=${keepLabels.checked}`,
    );
    setText(outcome, `Restored. To undo that, restore ${backup}.`);
  }

  async function remove() {
    const content = el("p", {}, "Clients that pin it will get errors. This cannot be undone.");
    if (
      await formDialog({ title: `Delete ${name}?`, content, verb: "Delete", danger: true, signal })
    )
      await task.change("DELETE", path);
  }

  const control = (classes, verb, work) =>
    button(classes, verb, action(problem, work), { ariaLabel: `${verb} ${name}` });
  const facts = `${automatic ? "Backup of version" : "Version"} ${version} · ${moment(created)} · ${fileSize(bytes)}`;
  const controls = el(
    "div.row",
    {},
    control("", "Restore", restore),
    control("", "Download", download),
    control(".danger", "Delete", remove),
  );
  return {
    element: el(
      "li",
      {},
      el("div", {}, el("div.name", {}, name), el("small", {}, facts)),
      controls,
      problem,
      outcome,
    ),
  };
}

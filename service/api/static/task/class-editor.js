// The dialogs that change a task's classes and template.

import { classListField } from "../ui/class-list.js";
import { formDialog } from "../ui/dialogs.js";
import { el } from "../ui/dom.js";
import { field, linesIn, templatesIn, textIn } from "../ui/fields.js";
import { count } from "../ui/words.js";
import { pickClass } from "./chooser.js";

export class ClassEditor {
  constructor(task, signal) {
    Object.assign(this, { task, signal });
  }

  add() {
    const list = classListField();
    this.#ask("Add classes", list.element, "Add", async () => {
      const added = await list.classes();
      await this.#rewrite((classes) => [...classes, ...added]);
    });
  }

  edit(old) {
    const id = el("input", { value: old.id });
    const name = el("input", {
      value: old.name === old.id ? "" : old.name,
      placeholder: "The same as the name",
    });
    const descriptions = el("textarea", { rows: 3, value: old.descriptions.join("\n") });
    const content = [
      field("Name", id, "What clients get as the answer."),
      field("In plain words", name, "What the model reads, if the name is a code or jargon."),
      field(
        "Descriptions",
        descriptions,
        "Optional: what it looks like, one sentence on each line.",
      ),
    ];
    this.#ask(`Edit ${old.id}`, content, "Save", () => {
      const newId = textIn(id, "Give it a name.");
      const edits = {
        id: newId,
        name: name.value.trim() || newId,
        descriptions: linesIn(descriptions),
      };
      const merge = newId === old.id ? {} : { [old.id]: newId };
      return this.#rewrite(
        (classes) => classes.map((entry) => (entry.id === old.id ? { ...entry, ...edits } : entry)),
        merge,
      );
    });
  }

  async merge({ id, labels }) {
    const classes = this.task.status.classes.filter((entry) => entry.id !== id);
    const into = await pickClass({ title: `Merge ${id} into`, classes, signal: this.signal });
    if (!into) return;
    const text = `“${id}” will no longer be an answer, and “${into.label}” gets its ${count(labels, "label")}. Only a snapshot can part them again.`;
    this.#ask("Merge the classes?", el("p", {}, text), "Merge", () =>
      this.task.change("PATCH", "", { merge: { [id]: into.label } }),
    );
  }

  remove({ id, labels }) {
    const aside = labels
      ? ` Its ${count(labels, "label")} will be set aside, until you merge them or add the class again.`
      : "";
    const without = (classes) => {
      if (classes.length === 1) throw new Error("A task needs at least one class.");
      return classes.filter((entry) => entry.id !== id);
    };
    this.#ask(
      `Remove ${id}?`,
      el("p", {}, `It will no longer be an answer.${aside}`),
      "Remove",
      () => this.#rewrite(without),
    );
  }

  editTemplate() {
    const input = el("textarea", { rows: 3, value: [this.task.status.template].flat().join("\n") });
    const content = field(
      "Template",
      input,
      "What the model reads, with {} for the class. Several lines are averaged.",
    );
    this.#ask("Edit the template", content, "Save", () =>
      this.task.change("PATCH", "", { template: templatesIn(input) }),
    );
  }

  #ask(title, content, verb, submit) {
    const danger = verb === "Remove";
    formDialog({ title, content, verb, danger, submit, signal: this.signal });
  }

  /** The API takes the whole list, so it is read again: someone else may have changed it. */
  async #rewrite(edit, merge = {}) {
    const { classes } = await this.task.read("");
    await this.task.change("PATCH", "", { classes: edit(classes), merge });
  }
}

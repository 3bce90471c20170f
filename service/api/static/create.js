// The dialog that makes a task.

import { json } from "./api.js";
import { classListField } from "./ui/class-list.js";
import { formDialog } from "./ui/dialogs.js";
import { el } from "./ui/dom.js";
import { checkbox, field, identifierIn, templatesIn } from "./ui/fields.js";

export function createTask(signal) {
  const name = el("input", { placeholder: "recycling", autocomplete: "off" });
  const classList = classListField();
  const template = el("input", { value: "a photo of a {}." });
  const method = el("input", { placeholder: "auto" });
  const model = el("input", { placeholder: "The server's default" });
  const keepThumbnails = el("input", { type: "checkbox" });
  const cascade = el("input", { type: "checkbox" });

  async function create() {
    const body = {
      id: identifierIn(name),
      classes: await classList.classes(),
      template: templatesIn(template),
      method: method.value.trim() || null,
      model: model.value.trim() || null,
      options: {
        ...(keepThumbnails.checked && { keep_thumbnails: true }),
        ...(cascade.checked && { cascade: true }),
      },
    };
    const { id } = await json("POST", "tasks", { body });
    if (!signal.aborted) location.hash = id;
  }

  const more = el(
    "details",
    {},
    el("summary", {}, "More options"),
    el(
      "div.stack",
      {},
      field("Template", template, "What the model reads, with {} for the class."),
      field("Method", method),
      field("Model", model),
      checkbox("Store thumbnails, so that they outlast a restart", keepThumbnails),
      checkbox("Cascade: a small, fast encoder answers the images that it is sure of", cascade),
    ),
  );
  const content = [field("Name", name), classList.element, more];
  formDialog({ title: "New task", content, verb: "Create", submit: create, signal });
}

// The Classes page: the list, the template, and labels whose class has gone.

import { inTurn } from "../timing.js";
import { errorLine } from "../ui/actions.js";
import { button, el, KeyedList, redrawing, setText } from "../ui/dom.js";
import { panel } from "../ui/parts.js";
import { count, number } from "../ui/words.js";
import { className } from "./chooser.js";
import { ClassEditor } from "./class-editor.js";

const SHOWN = 100;

export function classesPage({ task, signal }) {
  const editor = new ClassEditor(task, signal);
  const rows = new KeyedList(
    el("ul.rows"),
    ({ id, setAside }) => `${setAside} ${id}`,
    (entry) => classRow(entry, editor),
  );
  const search = el("input", {
    type: "search",
    ariaLabel: "Find a class",
    placeholder: "Find a class",
    oninput: show,
  });
  const [rest, templates, problem] = [el("p.muted"), el("div"), errorLine()];
  const drawTemplates = redrawing(templates, (given) =>
    [given].flat().map((template) => el("p", {}, template)),
  );
  let labels = new Map();
  let counted;

  function show() {
    const known = new Set([null, ...task.classIds]);
    const gone = [...labels.keys()]
      .filter((id) => !known.has(id))
      .map((id) => ({ id, name: id, setAside: true }));
    const query = search.value.trim().toLowerCase();
    const found = [...gone, ...task.status.classes].filter(({ id, name }) =>
      `${id} ${name}`.toLowerCase().includes(query),
    );
    rows.show(
      found
        .slice(0, SHOWN)
        .map((entry) => ({ ...entry, labels: labels.get(entry.id)?.length ?? 0 })),
    );
    setText(
      rest,
      found.length > SHOWN
        ? `and ${number(found.length - SHOWN)} more`
        : found.length
          ? ""
          : "No class has that in its name.",
    );
    search.hidden = !query && found.length < 10;
    drawTemplates(task.status.template);
  }

  const countLabels = inTurn(async () => {
    const revision = task.revision;
    if (revision === counted) return;
    try {
      labels = Map.groupBy((await task.read("/examples")).examples, ({ label }) => label);
      counted = revision;
      setText(problem, "");
      show();
    } catch (error) {
      setText(problem, error.message);
    }
  });

  task.watch(signal, show);
  task.watch(signal, countLabels);
  const about = el(
    "p.muted",
    {},
    "The model reads each name, so plain words work best. Labels follow a class that is renamed or merged.",
  );
  const add = button(".primary", "Add classes", () => editor.add());
  const editTemplate = button("", "Edit template", () => editor.editTemplate());
  return el(
    "div.stack",
    {},
    panel("Classes", el("div.heading", {}, about, add), search, rows.element, rest, problem),
    panel("Template", el("div.heading", {}, templates, editTemplate)),
  );
}

function classRow(entry, editor) {
  const [name, facts] = [el("div.name"), el("small")];
  const drawName = redrawing(name, className);
  const control = (classes, verb, open) =>
    button(classes, verb, () => open(entry), { ariaLabel: `${verb} ${entry.id}` });
  const merge = control("", "Merge", (from) => editor.merge(from));
  const controls = entry.setAside
    ? [merge]
    : [
        control("", "Edit", (old) => editor.edit(old)),
        merge,
        control(".danger", "Remove", (old) => editor.remove(old)),
      ];
  return {
    element: el("li", {}, el("div", {}, name, facts), el("div.row", {}, controls)),
    show(latest) {
      entry = latest;
      drawName(entry);
      setText(
        facts,
        count(entry.labels, "label") +
          (entry.setAside ? " set aside, since this class has gone" : ""),
      );
    },
  };
}

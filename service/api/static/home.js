// Every task on the server.

import { json } from "./api.js";
import { createTask } from "./create.js";
import { poll, within } from "./timing.js";
import { errorLine } from "./ui/actions.js";
import { button, el, KeyedList, setText } from "./ui/dom.js";
import { blank, stateBadge } from "./ui/parts.js";
import { count } from "./ui/words.js";

export function homeView(signal) {
  const create = (text) => button(".primary", text, () => createTask(signal));
  const tiles = new KeyedList(el("ul.tiles"), (task) => task.id, taskTile);
  const listing = el(
    "section",
    { hidden: true },
    el("header.heading", {}, el("h1", {}, "Tasks"), create("New task")),
    tiles.element,
  );
  const welcome = blank(
    "Name your classes, then send images",
    "You get answers at once, and they improve as images arrive. Where names are not enough, a dozen labels usually are.",
    create("Create a task"),
  );
  welcome.hidden = true;
  const problem = errorLine();

  poll(async () => {
    try {
      const { tasks } = await json("GET", "tasks", { signal: within(30, signal) });
      tiles.show(tasks);
      [listing.hidden, welcome.hidden] = [!tasks.length, tasks.length > 0];
      setText(problem, "");
    } catch (error) {
      setText(problem, error.message);
    }
  }, signal);
  return el("div.stack", {}, problem, listing, welcome);
}

function taskTile({ id }) {
  const [badge, facts, advice] = [stateBadge(), el("p.muted"), el("p")];
  const title = el("div.heading", {}, el("h2", {}, el("a", { href: `#${id}` }, id)), badge.element);
  return {
    element: el("li.panel.tile", {}, title, facts, advice),
    show(task) {
      badge.show(task);
      setText(facts, `${count(task.images_seen, "image")} · ${task.model}`);
      setText(advice, task.advice.at(-1)?.message ?? "");
    },
  };
}

// Decides what the page shows, and keeps it in step with the server.

import { json, key, taskPath } from "./api.js";
import { $, action, el, openDialog, setChildren, setText, show } from "./dom.js";
import { isBusy, keepStreamsOf, showTask, wireTask } from "./task.js";

const POLL_MS = { busy: 1000, idle: 4000 };

const links = new Map();
let newest = 0;
let timer;

async function load() {
  const { tasks } = await json("GET", "tasks");
  const open = tasks.find(({ id }) => `#${id}` === location.hash) ?? tasks[0];
  const [task, ready] = await Promise.all([
    open && json("GET", taskPath(open.id)),
    json("GET", "readyz").catch(() => false),
  ]);
  return { tasks, task, ready };
}

async function refresh() {
  const turn = ++newest;
  clearTimeout(timer);
  const loaded = await load().catch((error) => error);
  if (turn !== newest) return; // overtaken by a later refresh
  if (loaded.status === 401 || (loaded.status === 403 && key.get())) return askForKey();
  timer = setTimeout(poll, isBusy() || loaded.task?.learning ? POLL_MS.busy : POLL_MS.idle);
  if (loaded instanceof Error) showTrouble(loaded);
  else render(loaded);
}

function poll() {
  if (!document.hidden && $("#locked").hidden) refresh();
}

function render({ tasks, task, ready }) {
  showServer(ready ? "ready" : "waiting", ready ? "Ready" : "No worker yet");
  $("#new-task").hidden = false;
  $("#forget-key").hidden = !key.get();
  setChildren($("#tasks"), tasks.map((each) => link(each, each.id === task?.id)));
  keepStreamsOf(tasks.map(({ id }) => id));
  document.title = task ? `${task.id} · clipshift` : "clipshift";
  if (task) {
    // Pinned in the address, so that a task made elsewhere cannot take this one's place.
    if (location.hash !== `#${task.id}`) history.replaceState(null, "", `#${task.id}`);
    showTask(task);
  }
  show(task ? "task" : "welcome");
}

function link({ id, images_seen }, isOpen) {
  if (!links.has(id)) {
    links.set(id, el("a", { href: `#${id}` }, el("span", {}, id), el("small", {})));
  }
  const element = Object.assign(links.get(id), { ariaCurrent: isOpen ? "page" : null });
  setText($("small", element), images_seen.toLocaleString());
  return element;
}

function showServer(state, text) {
  $("#server").dataset.state = state;
  setText($("#server"), text);
}

function showTrouble(error) {
  showServer("down", error.status ? "Not answering" : "Unreachable");
  if (!$("#task").hidden) return; // what is on screen stays useful until the server is back
  setText($("#trouble-text"), error.message);
  show("trouble");
}

function askForKey() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  $("#wrong-key").hidden = !key.get();
  key.forget();
  $("#tasks").replaceChildren();
  $("#new-task").hidden = $("#forget-key").hidden = true;
  showServer("waiting", "Needs a key");
  show("locked");
  $("#unlock input").select();
}

$("#unlock").onsubmit = action(async ({ target: form }) => {
  key.set(form.elements.key.value.trim());
  form.reset();
  await refresh();
});

$("#create form").onsubmit = action(async ({ target: form }) => {
  const { task, classes, template, method, model } = Object.fromEntries(new FormData(form));
  const read = await json("POST", "classes", { text: classes });
  await json("POST", "tasks", {
    id: task,
    classes: read.classes,
    template,
    method: method.trim() || null,
    model: model.trim() || null,
  });
  form.reset();
  $("#create").close();
  history.pushState(null, "", `#${task}`);
  await refresh();
  $("#choose-files").focus();
});

$("#new-task").onclick = $("#first-task").onclick = () => openDialog($("#create"));
$("#retry").onclick = action(refresh);
$("#forget-key").onclick = () => {
  key.forget();
  location.reload(); // which drops the thumbnails too
};
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", poll);
wireTask(refresh);
refresh();

// Shows the view that the address names: `#` for all tasks, `#task/page` for one.

import { key } from "./api.js";
import { watchServer } from "./health.js";
import { homeView } from "./home.js";
import { keyView } from "./key.js";
import { TaskView } from "./task/view.js";

const main = document.querySelector("main");
const forgetKey = document.querySelector("#forget-key");

let lifetime = new AbortController();
let taskView = null;
let locked = false;

/** Aborting its signal ends all that the last view was doing: polls, shortcuts and dialogs. */
function replaceView(title, build) {
  lifetime.abort();
  lifetime = new AbortController();
  taskView = null;
  document.title = `${title} · clipshift`;
  forgetKey.hidden = locked || !key.value;
  main.replaceChildren(build(lifetime.signal));
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function route() {
  if (locked) return;
  const [id, page] = location.hash.slice(1).split("/");
  if (!id) return replaceView("Tasks", homeView);
  if (taskView?.id !== id)
    replaceView(id, (signal) => (taskView = new TaskView(id, signal)).element);
  taskView.open(page);
}

function unlock() {
  locked = false;
  route();
}

key.addEventListener("refused", () => {
  if (locked) return;
  locked = true;
  replaceView("Key needed", () => keyView(unlock));
});

forgetKey.onclick = () => {
  key.value = "";
  location.reload();
};

// After a drop that nothing takes, the browser would leave the page to show the file.
for (const type of ["dragover", "drop"]) {
  addEventListener(
    type,
    (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
  );
}

addEventListener("hashchange", route);
watchServer(document.querySelector("#server"), document.querySelector("#outage"));
route();

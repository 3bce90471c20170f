// The frame around one task's pages. A new one is made for each visit, and shares nothing.

import { errorLine } from "../ui/actions.js";
import { el, fill, setText } from "../ui/dom.js";
import { IDENTIFIER } from "../ui/fields.js";
import { blank } from "../ui/parts.js";
import { uploadPanel } from "../upload/panel.js";
import { uploadTo } from "../upload/upload.js";
import { accuracyPage, accuracySummary } from "./accuracy.js";
import { classesPage } from "./classes.js";
import { guidePanel } from "./guide.js";
import { taskHeader } from "./header.js";
import { imagesPage } from "./images.js";
import { labellingPage } from "./labelling.js";
import { LiveTask } from "./live-task.js";
import { snapshotsPage } from "./snapshots.js";
import { Thumbnails } from "./thumbnails.js";

/** Each tab opens its first page. */
const TABS = {
  Images: { images: imagesPage },
  Label: { teach: labellingPage, measure: labellingPage, recheck: labellingPage },
  Accuracy: { accuracy: accuracyPage },
  Classes: { classes: classesPage },
  Snapshots: { snapshots: snapshotsPage },
};
const PAGES = new Map(Object.values(TABS).flatMap(Object.entries));

export class TaskView {
  element = el("div.task", {}, el("p.blank", {}, "Loading…"));
  #lifetime = new AbortController();
  #pageLifetime = new AbortController();
  #tabs = el("nav.tabs", { ariaLabel: "Pages of this task" });
  #content = el("div.content");
  #page = "images";
  #task;
  #thumbnails;

  constructor(id, signal) {
    this.id = id;
    this.#task = new LiveTask(id, AbortSignal.any([signal, this.#lifetime.signal]));
    this.#thumbnails = new Thumbnails(this.#task);
    this.#task.addEventListener("gone", () => this.#showMissing());
    this.#task.addEventListener("change", () => this.#showOnceLoaded(), {
      signal: this.#task.signal,
    });
    if (IDENTIFIER.test(id)) this.#task.follow();
    else this.#showMissing();
  }

  open(page) {
    this.#page = PAGES.has(page) ? page : "images";
    if (this.#content.isConnected) this.#showPage();
  }

  #showOnceLoaded() {
    const task = this.#task;
    if (this.#content.isConnected) return;
    if (!task.status)
      return fill(this.element, blank("That did not load", `${task.trouble} Still trying…`));

    const trouble = errorLine();
    task.watch(task.signal, () => setText(trouble, task.trouble));
    const link = ([title, pages]) =>
      el("a", { href: `#${this.id}/${Object.keys(pages)[0]}` }, title);
    fill(this.#tabs, Object.entries(TABS).map(link));
    // What changes height unasked has a column of its own, so that it moves nothing being aimed at.
    const side = el(
      "aside.side",
      {},
      trouble,
      guidePanel(task),
      accuracySummary(task),
      uploadPanel(task),
    );
    fill(this.element, taskHeader(task), this.#tabs, this.#content, side);
    this.#showPage();
  }

  #showPage() {
    this.#pageLifetime.abort();
    this.#pageLifetime = new AbortController();
    const [page, task] = [this.#page, this.#task];
    const signal = AbortSignal.any([task.signal, this.#pageLifetime.signal]);
    for (const tab of this.#tabs.children)
      tab.ariaCurrent = page in TABS[tab.textContent] ? "page" : null;
    this.element.dataset.page = page;
    fill(this.#content, PAGES.get(page)({ task, thumbnails: this.#thumbnails, signal, page }));
  }

  #showMissing() {
    this.#lifetime.abort();
    uploadTo(this.id).discard();
    const text = `This server has no task “${this.id}”. It may have been deleted.`;
    fill(
      this.element,
      blank("No such task", text, el("a.button.primary", { href: "#" }, "See all tasks")),
    );
  }
}

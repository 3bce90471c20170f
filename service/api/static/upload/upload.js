// The files on their way to one task. They go on while the user looks at another.

import { nextBatch, objectionTo, sendBatch } from "./batch.js";

const uploads = new Map();

const fingerprint = ({ file, path }) => `${file.size} ${path}`;

/** A folder often lists one class after another, which is the hardest order to learn from. */
function shuffled(items) {
  const keyed = items.map((item) => [Math.random(), item]);
  return keyed.sort(([a], [b]) => a - b).map(([, item]) => item);
}

/** Emits "change". */
class Upload extends EventTarget {
  waiting = [];
  failures = []; // {path, reason}
  sent = []; // fingerprints
  problem = ""; // why it stopped by itself
  lost = 0; // files that a reload cut off, which a page cannot open again unasked
  #sending = null;

  constructor(taskId) {
    super();
    this.taskId = taskId;
    Object.assign(this, JSON.parse(sessionStorage.getItem(this.#storageItem)));
  }

  get isSending() {
    return Boolean(this.#sending);
  }

  get #storageItem() {
    return `clipshift-upload ${this.taskId}`;
  }

  add(items) {
    const alreadySent = new Set(this.lost ? this.sent : []);
    if (!this.waiting.length) this.failures = [];
    if (!this.waiting.length && !this.lost) this.sent = [];
    this.lost = 0;
    for (const item of shuffled(items)) {
      const reason = item.reason ?? objectionTo(item.file);
      if (reason) this.failures.push({ path: item.path, reason });
      else if (!alreadySent.has(fingerprint(item))) this.waiting.push(item);
    }
    this.resume();
  }

  async resume() {
    if (this.#sending) return this.#announce();
    const { signal } = (this.#sending = new AbortController());
    this.problem = "";
    try {
      while (this.waiting.length) await this.#sendNext(signal);
    } catch (error) {
      if (signal.aborted) return;
      if (error.code === "task_not_found") return this.discard();
      this.problem = error.message;
    }
    this.stop();
  }

  stop() {
    this.#sending?.abort();
    this.#sending = null;
    this.#announce();
  }

  discard() {
    Object.assign(this, { waiting: [], failures: [], sent: [], problem: "", lost: 0 });
    this.stop();
  }

  /** Leaves a note for the page that follows a reload. */
  remember() {
    const lost = this.waiting.length || this.lost;
    if (!lost) return sessionStorage.removeItem(this.#storageItem);
    // The count first, since the list may be more than the browser will keep.
    sessionStorage.setItem(this.#storageItem, JSON.stringify({ lost }));
    sessionStorage.setItem(this.#storageItem, JSON.stringify({ lost, sent: this.sent }));
  }

  async #sendNext(signal) {
    this.#announce();
    const batch = nextBatch(this.waiting);
    const failures = await sendBatch(this.taskId, batch, signal);
    signal.throwIfAborted();
    this.waiting.splice(0, batch.length);
    this.failures.push(...failures);
    this.sent.push(
      ...batch.filter((item) => !failures.some(({ path }) => path === item.path)).map(fingerprint),
    );
  }

  #announce() {
    this.dispatchEvent(new Event("change"));
  }
}

export function uploadTo(taskId) {
  if (!uploads.has(taskId)) uploads.set(taskId, new Upload(taskId));
  return uploads.get(taskId);
}

addEventListener("beforeunload", (event) => {
  if ([...uploads.values()].some((upload) => upload.waiting.length)) event.preventDefault();
});
addEventListener("pagehide", () => uploads.forEach((upload) => upload.remember()));

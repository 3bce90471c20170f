// One task as the server has it. Every request about a task goes through its own instance.

import { json, request } from "../api.js";
import { inTurn, poll, within } from "../timing.js";

const READ_PATIENCE = 30; // seconds
const REPORT_SECONDS = 2;

/** Emits "change" after each look at the server, and "gone" if the task is not there. */
export class LiveTask extends EventTarget {
  status = null; // the task, as the API describes it
  stats = null;
  report = null;
  trouble = ""; // why the last look failed
  #edits = 0;
  #reported = "";

  constructor(id, signal) {
    super();
    Object.assign(this, { id, signal });
  }

  get classIds() {
    return this.status.classes.map(({ id }) => id);
  }

  /** Changes whenever the answers or the labels may have. */
  get revision() {
    const { version, examples, holdout } = this.status;
    return [version, examples, holdout?.images, this.#edits].join();
  }

  async follow() {
    poll(this.refresh, this.signal);
    await new Promise((loaded) => this.addEventListener("change", loaded, { once: true }));
    poll(this.refreshReport, this.signal, REPORT_SECONDS);
  }

  /** Calls `show` now and after each change, until `signal` ends. */
  watch(signal, show) {
    this.addEventListener("change", show, { signal });
    show();
  }

  refresh = inTurn(() =>
    this.#look(async () => {
      [this.status, this.stats] = await Promise.all([this.read(""), this.read("/stats")]);
      this.trouble = "";
    }),
  );

  /** Apart from `refresh`, and less often, since the server may first wait for learning. */
  refreshReport = inTurn(async () => {
    const revision = this.status && this.revision;
    if (!revision || revision === this.#reported) return;
    await this.#look(async () => {
      this.report = await this.read("/report");
      this.#reported = revision;
    });
  });

  read(path, query = {}) {
    const signal = within(READ_PATIENCE, this.signal);
    return this.#call(json, "GET", `${path}?${new URLSearchParams(query)}`, { signal });
  }

  async download(path) {
    return (await this.#call(request, "GET", path, { signal: this.signal })).blob();
  }

  /** Unlike a read, it is not abandoned with the view: what was asked for should happen. */
  async write(method, path, body) {
    const reply = await this.#call(json, method, path, { body });
    this.#edits++;
    return reply;
  }

  /** A write whose effect is on the page by the time that it returns. */
  async change(method, path, body) {
    const reply = await this.write(method, path, body);
    await this.refresh();
    return reply;
  }

  /** `example` is {label, holdout}, or null to take the label back. */
  setLabel(imageId, example) {
    if (!example) return this.write("DELETE", `/examples/${imageId}`);
    return this.write("POST", "/feedback", {
      image_id: imageId,
      label: example.label,
      holdout: example.holdout,
    });
  }

  /** The newest images that pass `filter`, and whether there may be more. */
  async images(filter, wanted = Infinity) {
    const images = [];
    let before;
    do {
      const limit = Math.min(500, wanted - images.length);
      const page = await this.read("/images", { ...filter, limit, ...(before && { before }) });
      images.push(...page.images);
      before = page.next;
    } while (before && images.length < wanted);
    // An image that is sent again meanwhile may be on two pages.
    return {
      images: [...new Map(images.map((image) => [image.image_id, image])).values()],
      more: Boolean(before),
    };
  }

  async #look(read) {
    await read().catch((error) => (this.trouble = error.message));
    this.dispatchEvent(new Event("change"));
  }

  async #call(send, method, path, options) {
    try {
      return await send(method, `tasks/${this.id}${path}`, options);
    } catch (error) {
      if (error.code === "task_not_found") this.dispatchEvent(new Event("gone"));
      throw error;
    }
  }
}

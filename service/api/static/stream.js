// The images that this tab has sent to one task, and their answers.

import { imageForm, json, taskPath } from "./api.js";

const BATCH_IMAGES = 16;
const BATCH_BYTES = 32 * 2 ** 20;
const RETRY_SECONDS = [1, 2, 4, 8, 15];

export const isChanged = ({ answer }) => answer && answer.label !== answer.zero_shot.label;

export class Stream {
  /** In the order sent: {file, answer, version, error, label}, where `label` is the user's. */
  items = [];
  #queue = [];
  #done = 0;
  #sending = false;

  constructor(task, onChange) {
    Object.assign(this, { task, onChange });
  }

  get progress() {
    return this.#sending ? { done: this.#done, total: this.#done + this.#queue.length } : null;
  }

  add(files) {
    return this.#send(files.map((file) => ({ file })), "background");
  }

  /** The images whose answers are older than `version`, or whose request failed. */
  outdated(version) {
    return this.items.filter((item) => item.unsent || item.version < version);
  }

  answerAgain(version) {
    return this.#send(this.outdated(version), "off");
  }

  stop() {
    this.#queue = [];
  }

  async correct(item, label) {
    try {
      await json("POST", taskPath(this.task, "feedback"), { image_id: item.answer.image_id, label });
    } catch (error) {
      if (error.code !== "image_gone") throw error;
      // The task has let the image go, or never took it in. This tab still has the file.
      const form = imageForm([item.file], { label: label ?? "" });
      await json("POST", taskPath(this.task, "examples"), form);
    }
    item.label = label;
    this.onChange();
  }

  async #send(items, adapt) {
    this.#queue = this.#queue.concat(
      items.map((item) => ({ item, adapt: item.unsent ? "background" : adapt })),
    );
    if (this.#sending) return;
    [this.#sending, this.#done] = [true, 0];
    try {
      while (this.#queue.length) {
        this.onChange();
        await this.#classify(this.#nextBatch());
      }
    } catch (error) {
      // Listed as failed, so that one click sends them again.
      for (const { item } of this.#queue.splice(0)) {
        if (!item.answer) this.#record(item, { error, unsent: true });
      }
      throw error;
    } finally {
      this.#sending = false;
      this.onChange();
    }
  }

  #nextBatch() {
    const batch = [];
    let bytes = 0;
    for (const entry of this.#queue.slice(0, BATCH_IMAGES)) {
      bytes += entry.item.file.size;
      if (batch.length && (bytes > BATCH_BYTES || entry.adapt !== batch[0].adapt)) break;
      batch.push(entry);
    }
    return batch;
  }

  async #classify(batch) {
    const files = batch.map(({ item }) => item.file);
    const { version, results } = await this.#post(files, batch[0].adapt);
    batch.forEach(({ item }, index) => {
      const { error } = results[index];
      this.#record(item, { error, unsent: false, ...(!error && { answer: results[index], version }) });
    });
    this.#queue = this.#queue.filter((entry) => !batch.includes(entry));
    this.#done += batch.length;
  }

  async #post(files, adapt) {
    for (let attempt = 0; ; attempt++) {
      try {
        return await json("POST", "classify", imageForm(files, { task: this.task, adapt }));
      } catch (error) {
        // One huge file, such as a video, must not fail the rest of its folder.
        if (error.status === 413) return { results: files.map(() => ({ error })) };
        const seconds = [429, 503].includes(error.status) && RETRY_SECONDS[attempt];
        if (!seconds) throw error;
        await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
      }
    }
  }

  #record(item, outcome) {
    if (!item.answer && !item.error) this.items.push(item);
    Object.assign(item, outcome);
  }
}

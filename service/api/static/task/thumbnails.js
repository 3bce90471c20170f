// An <img> cannot send the key, so thumbnails are fetched, and shown as blobs.

import { el } from "../ui/dom.js";

const KEPT = 500; // of some 10 kB each
const NOT_KEPT = "No picture kept";

export class Thumbnails {
  #blobs = new Map(); // promises by image id, oldest first
  #task;

  constructor(task) {
    this.#task = task;
  }

  /** A frame that gets the picture when it comes, or says that there is none. */
  frame(image, alt = "") {
    const frame = el("div.frame");
    const say = (text) => frame.replaceChildren(el("span", {}, text));
    const fail = (error) => say(error.status === 404 ? NOT_KEPT : "The picture did not load");
    const show = (blob) => {
      const picture = el("img", { alt, draggable: false, src: URL.createObjectURL(blob) });
      picture.onload = picture.onerror = () => URL.revokeObjectURL(picture.src);
      frame.replaceChildren(picture);
    };
    if (image.thumbnail) this.#blob(image.image_id).then(show, fail);
    else say(NOT_KEPT);
    return frame;
  }

  #blob(id) {
    if (!this.#blobs.has(id)) {
      const blob = this.#task.download(`/images/${id}/thumbnail`);
      blob.catch(() => this.#blobs.delete(id)); // so that the next frame tries again
      this.#blobs.set(id, blob);
      if (this.#blobs.size > KEPT) this.#blobs.delete(this.#blobs.keys().next().value);
    }
    return this.#blobs.get(id);
  }
}

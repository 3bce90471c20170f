// Cards that follow the traffic, but keep still while someone may be aiming at one.

import { button, el, KeyedList, setText } from "../ui/dom.js";
import { count } from "../ui/words.js";

const touchScreen = matchMedia("(hover: none)");

export class SteadyGrid {
  #cards;
  #shown = [];
  #waiting = null;
  #catchUp = button(".catch-up", "", () => this.#showWaiting(), { hidden: true });

  constructor(buildCard, signal) {
    // A card is made anew when its image comes again under another name, or with its picture.
    this.#cards = new KeyedList(
      el("ul.cards", { ariaLabel: "Images" }),
      (image) => [image.image_id, image.filename, image.thumbnail].join(),
      buildCard,
    );
    this.element = el("div.grid", {}, el("div.floating", {}, this.#catchUp), this.#cards.element);
    // What is waiting was read before the label, and would take it off its card.
    this.element.addEventListener("labelled", () => (this.#waiting = null));
    const timer = setInterval(() => this.#isInUse || this.#showWaiting(), 500);
    signal.addEventListener("abort", () => clearInterval(timer));
  }

  offer(images, atOnce) {
    this.#waiting = images;
    if (atOnce || !this.#isInUse) return this.#showWaiting();
    const known = new Set(this.#shown.map((image) => image.image_id));
    const arrived = images.filter((image) => !known.has(image.image_id)).length;
    setText(
      this.#catchUp,
      arrived ? `Show ${count(arrived, "new image")}` : "Show the latest answers",
    );
    this.#catchUp.hidden = JSON.stringify(images) === JSON.stringify(this.#shown);
  }

  get #isInUse() {
    if (!this.#shown.length) return false;
    const isInView = this.element.getBoundingClientRect().top < innerHeight;
    if (touchScreen.matches && isInView) return true; // a finger gives no warning
    return (
      this.element.matches(":hover, :has(:focus-visible)") ||
      Boolean(document.querySelector("dialog"))
    );
  }

  #showWaiting() {
    if (!this.#waiting) return;
    [this.#shown, this.#waiting] = [this.#waiting, null];
    this.#cards.show(this.#shown);
    this.#catchUp.hidden = true;
  }
}

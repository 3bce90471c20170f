// A few suggested images, and what the user has said of each so far.

export class Round {
  /** For each image dealt with, in order: {label}, or null if it was passed over. */
  verdicts = [];
  /** Messages by image, for the labels that could not be saved. */
  failures = new Map();
  #saving = Promise.resolve();

  constructor(task, images, holdout, onFailure) {
    Object.assign(this, { task, images, holdout, onFailure });
  }

  get current() {
    return this.images[this.verdicts.length];
  }

  get saved() {
    return this.images.filter((image, place) => this.verdicts[place] && !this.failures.has(image));
  }

  get passed() {
    return this.images.filter((_, place) => this.verdicts[place] === null);
  }

  label(label) {
    // A corrected label keeps its job: one that measures must never start to teach.
    this.#save(this.current, { label, holdout: this.current.example?.holdout ?? this.holdout });
    this.verdicts.push({ label });
  }

  pass() {
    this.verdicts.push(null);
  }

  undo() {
    if (this.verdicts.pop()) this.#save(this.current, this.current.example);
  }

  finishSaving() {
    return this.#saving;
  }

  /** Behind the user's back, so that keys never wait, and in order, so that an undo comes last. */
  #save(image, example) {
    this.#saving = this.#saving.then(async () => {
      try {
        await this.task.setLabel(image.image_id, example);
        this.failures.delete(image);
      } catch (error) {
        if (error.code === "label_not_found")
          this.failures.delete(image); // undoing one that failed
        else this.failures.set(image, error.message);
        this.onFailure();
      }
    });
  }
}

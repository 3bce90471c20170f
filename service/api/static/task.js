// The open task: its heading, its controls and its stream.

import { json, request, taskPath } from "./api.js";
import { renderCharts } from "./charts.js";
import { $, action, confirmed, count, percent, setText, toast } from "./dom.js";
import { onFiles } from "./files.js";
import { renderGallery } from "./gallery.js";
import { manageSnapshots } from "./snapshots.js";
import { Stream } from "./stream.js";

const streams = new Map(); // by task id, so that they outlast a look at another task
let task;

const stream = () => streams.get(task.id);

export function showTask(latest) {
  task = latest;
  if (!streams.has(task.id)) streams.set(task.id, new Stream(task.id, render));
  render();
}

/** A later task with the same id must not inherit a deleted one's images. */
export function keepStreamsOf(ids) {
  for (const [id, gone] of streams) {
    if (ids.includes(id)) continue;
    gone.stop();
    streams.delete(id);
  }
}

export const isBusy = () => Boolean(task?.learning || (task && stream()?.progress));

function render() {
  if (!stream()) return;
  renderHeading();
  renderSending();
  renderCharts(stream(), task);
  renderGallery(stream(), task);
}

function renderHeading() {
  const state = task.frozen ? "Frozen" : task.learning ? "Learning" : "Up to date";
  const { holdout } = task;
  const facts = [
    `Version ${task.version}`,
    `${count(task.images_seen, "image")} seen`,
    task.examples && count(task.examples, "label"),
    holdout &&
      `holdout ${percent(holdout.accuracy)} (zero-shot ${percent(holdout.zero_shot_accuracy)})`,
    task.model,
    task.method,
  ];
  setText($("#task-id"), task.id);
  setText($("#task-state"), state);
  $("#task-state").dataset.state = state;
  setText($("#task-facts"), facts.filter(Boolean).join(" · "));
  setText($("#freeze"), task.frozen ? "Unfreeze" : "Freeze");

  const notice = task.withheld
    ? `The last update was not published. ${task.withheld.message}`
    : task.waiting_for && `Answers are zero-shot until this method has ${task.waiting_for}.`;
  $("#task-notice").hidden = !notice;
  setText($("#task-notice"), notice ?? "");
}

function renderSending() {
  const { progress, items } = stream();
  $("#drop").classList.toggle("roomy", !items.length);
  $("#sending").hidden = !progress;
  if (progress) {
    Object.assign($("#sending progress"), { max: progress.total || 1, value: progress.done });
    setText($("#sending-text"), `${progress.done} of ${progress.total}`);
  }
  $("#again").disabled = Boolean(progress) || !stream().outdated(task.version).length;
  const unsent = items.some((item) => item.unsent);
  setText($("#again"), unsent ? "Send again" : `Answer again with version ${task.version}`);
}

/** `refresh` reloads the task from the server. */
export function wireTask(refresh) {
  const on = (selector, work) => ($(selector).onclick = action(() => work().then(refresh)));

  on("#freeze", () => json("PATCH", taskPath(task.id), { frozen: !task.frozen }));
  on("#open-snapshots", () => manageSnapshots(task.id));
  on("#again", () => stream().answerAgain(task.version));
  on("#reset", async () => {
    const [{ id }, consequence] = [task, "It goes back to zero-shot. Labels and snapshots stay."];
    if (await confirmed(`Reset ${id}?`, consequence, "Reset")) {
      await request("POST", taskPath(id, "reset"));
    }
  });
  on("#delete", async () => {
    const [{ id }, consequence] = [task, "Its labels and snapshots go too. This cannot be undone."];
    if (await confirmed(`Delete ${id}?`, consequence, "Delete")) {
      await request("DELETE", taskPath(id));
    }
  });
  $("#stop").onclick = () => stream().stop();

  onFiles((images, others) => {
    if (others) toast(`Left out ${count(others, "file that is no image", "files that are no images")}.`);
    else if (!images.length) toast("There are no images in that.");
    stream().add(images).then(refresh, (error) => toast(error.message, true));
  });
}

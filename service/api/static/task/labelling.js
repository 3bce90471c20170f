// The Label pages: rounds of suggested images, to teach, to measure or to recheck.

import { errorLine } from "../ui/actions.js";
import { button, el, fill, setText } from "../ui/dom.js";
import { emptyNote } from "../ui/parts.js";
import { count, imageName } from "../ui/words.js";
import { nextStep } from "./guide.js";
import { questionView } from "./question.js";
import { Round } from "./round.js";

const MOST_SUGGESTIONS = 200;
const LEARNING_PATIENCE = 15; // seconds

const PURPOSES = {
  teach: {
    title: "Teach",
    about: "These are the images whose labels help most. The task learns from each.",
    size: 6, // short, since each round is chosen from what the last one taught
    whenNone: "There is no unlabelled image to suggest. Send some more.",
  },
  measure: {
    title: "Measure",
    about:
      "A fair sample for the holdout, which is never learned from. Guesses are hidden, so as not to sway you.",
    size: 20,
    whenNone: "There is no unlabelled image left to measure on. Send some more.",
  },
  recheck: {
    title: "Recheck",
    about: "Labels that disagree with the images most like them.",
    size: 12,
    whenNone: "No label looks wrong.",
  },
};

export function labellingPage({ task, thumbnails, signal, page: purpose }) {
  const { about, size, whenNone } = PURPOSES[purpose];
  const [stage, problem] = [el("section.panel.stage", { ariaLabel: "Labelling" }), errorLine()];
  const passedOver = new Set();
  let round;

  function show(content) {
    fill(stage, content);
    const first = stage.querySelector("input, .primary") ?? stage.querySelector(".question");
    first?.focus({ preventScroll: true });
  }

  async function suggestions() {
    const n = Math.min(MOST_SUGGESTIONS, size + passedOver.size);
    const found = (await task.read("/suggestions", { purpose, n })).suggestions;
    const isSuspect = (image) => purpose !== "recheck" || image.label !== image.example.label;
    return found
      .filter((image) => isSuspect(image) && !passedOver.has(image.image_id))
      .slice(0, size);
  }

  async function begin() {
    for (const image of round?.passed ?? []) passedOver.add(image.image_id);
    show(el("p.empty", {}, "Choosing images…"));
    try {
      round = new Round(task, await suggestions(), purpose === "measure", showFailures);
      showFailures();
      if (round.current) advance();
      else show(emptyNote("Nothing to label", whenNone, button("", "Look again", begin)));
    } catch (error) {
      show(emptyNote("That did not load", error.message, button(".primary", "Try again", begin)));
    }
  }

  function showFailures() {
    const lines = [...round.failures].map(
      ([image, reason]) => `The label of ${imageName(image)} was not saved. ${reason}`,
    );
    setText(problem, lines.join("\n"));
  }

  function advance() {
    if (round.current) show(questionView({ round, purpose, thumbnails, advance }));
    else finish();
  }

  async function finish() {
    show(el("p.empty", {}, purpose === "measure" ? "Measuring…" : "Learning from your labels…"));
    await round.finishSaving();
    showFailures();
    // The labels are saved whatever comes of this, and the page reports a server in trouble.
    await task.change("POST", `/adapt?wait=${LEARNING_PATIENCE}`).catch(() => {});
    await task.refreshReport();
    show(summary());
  }

  function summary() {
    const step = nextStep(task);
    const leadsAway = step.page && step.page !== purpose;
    const undo = () => {
      round.undo();
      advance();
    };
    return emptyNote(
      `${count(round.saved.length, "label")} saved`,
      step.message,
      leadsAway && el("a.button.primary", { href: `#${task.id}/${step.page}` }, step.verb),
      button(leadsAway ? "" : ".primary", "Another round", begin),
      el(
        "button.quiet",
        { type: "button", onclick: undo, ariaKeyShortcuts: "Backspace" },
        "Undo the last",
      ),
    );
  }

  addEventListener("keydown", (event) => pressShortcut(stage, event), { signal });
  begin();
  const link = ([name, { title }]) =>
    el("a", { href: `#${task.id}/${name}`, ariaCurrent: name === purpose ? "page" : null }, title);
  const purposes = el(
    "nav.segments",
    { ariaLabel: "Why to label" },
    Object.entries(PURPOSES).map(link),
  );
  return el(
    "div.stack",
    {},
    el("div.toolbar", {}, purposes, el("p.muted", {}, about)),
    stage,
    problem,
  );
}

/** A key clicks the button that declares it, so the two can never differ. */
function pressShortcut(stage, event) {
  const isTyping = event.target.matches("input") && (event.target.value || event.key.length === 1);
  const isForBrowser = event.ctrlKey || event.metaKey || event.altKey;
  if (isTyping || isForBrowser || document.querySelector("dialog")) return;
  const target = [...stage.querySelectorAll("button:enabled")].find(
    (each) => each.ariaKeyShortcuts === event.key,
  );
  if (!target) return;
  event.preventDefault();
  if (!event.repeat) target.click(); // a key held down would label images unseen
}

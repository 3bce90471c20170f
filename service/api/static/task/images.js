// The Images page: live traffic from every client, with filters.

import { key } from "../api.js";
import { inTurn } from "../timing.js";
import { action, errorLine } from "../ui/actions.js";
import { button, el, saveFile, setText } from "../ui/dom.js";
import { emptyNote } from "../ui/parts.js";
import { imageCard } from "./card.js";
import { charts } from "./charts.js";
import { pickClass } from "./chooser.js";
import { resultsCsv } from "./csv.js";
import { SteadyGrid } from "./steady-grid.js";

const PAGE_SIZE = 40;
const FILTERS = {
  All: {},
  Unsure: { doubtful: true },
  Changed: { changed: true },
  Labelled: { labelled: true },
};

export function imagesPage({ task, thumbnails, signal }) {
  const grid = new SteadyGrid((image) => imageCard(image, { task, thumbnails, signal }), signal);
  const [loadProblem, downloadProblem] = [errorLine(), errorLine()];
  const nothing = el("div");
  const more = button("", "Show more", () => reload(wanted + PAGE_SIZE), { hidden: true });
  const filters = filterBar(task, signal, () => reload(PAGE_SIZE));
  let wanted = PAGE_SIZE;
  let loaded = "";
  let asked = false; // by the user, who then expects the cards to move

  const load = inTurn(async () => {
    const state = `${task.revision} ${task.stats.answers} ${task.status.images_seen}`;
    if (state === loaded && !asked) return;
    const [filter, atOnce] = [filters.value(), asked];
    asked = false;
    try {
      const found = await task.images(filter, wanted);
      grid.offer(found.images, atOnce);
      more.hidden = !found.more;
      const isUnused = !found.images.length && !Object.keys(filter).length;
      figures.hidden = toolbar.hidden = isUnused;
      nothing.replaceChildren(found.images.length ? "" : nothingListed(task, filter));
      loaded = state;
      setText(loadProblem, "");
    } catch (error) {
      loaded = "";
      setText(loadProblem, error.message);
    }
  });

  function reload(size) {
    [wanted, asked] = [size, true];
    load();
  }

  async function download() {
    const { images } = await task.images(filters.value());
    saveFile(resultsCsv(images), `${task.id}.csv`);
  }

  const csv = button("", "Download CSV", action(downloadProblem, download));
  const toolbar = el("div.toolbar", {}, filters.controls, csv);
  const figures = charts(task, signal);
  task.watch(signal, load);
  const below = el("div.row.centred", {}, more);
  return el(
    "div.stack",
    {},
    figures,
    toolbar,
    downloadProblem,
    grid.element,
    loadProblem,
    nothing,
    below,
  );
}

function filterBar(task, signal, onchange) {
  let byClass = {};
  const option = (value) =>
    el(
      "label",
      {},
      el("input", { type: "radio", name: "filter", value, checked: value === "All" }),
      value,
    );
  const segments = el(
    "fieldset.segments",
    { ariaLabel: "Show", onchange },
    Object.keys(FILTERS).map(option),
  );
  const answer = button(".select", "Any answer", async () => {
    const extras = [
      { text: "Any answer", choice: {} },
      { text: "None of these", choice: { none: true } },
    ];
    const choice = await pickClass({
      title: "Show images answered as",
      classes: task.status.classes,
      extras,
      signal,
    });
    if (!choice) return;
    byClass = choice;
    setText(answer, choice.label ?? extras.find((extra) => extra.choice === choice).text);
    onchange();
  });
  return {
    controls: [segments, answer],
    value: () => ({ ...FILTERS[segments.querySelector(":checked").value], ...byClass }),
  };
}

function nothingListed(task, filter) {
  if (Object.keys(filter).length) return emptyNote("Nothing here", "No image matches this filter.");
  const header = key.value && ' -H "Authorization: Bearer $CLIPSHIFT_API_KEY"';
  const command = `curl${header} -F task=${task.id} -F images=@photo.jpg ${new URL("classify", location.href)}`;
  return emptyNote(
    "No images yet",
    "Drop some on this page, or send them from any client and watch them arrive.",
    el("code", {}, command),
  );
}

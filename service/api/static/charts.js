// Class mix, confidence and changed answers, over the images that this tab has sent.

import { $, count, el, labelText, percent, svg } from "./dom.js";
import { isChanged } from "./stream.js";

const ROWS = 7;
const STRETCHES = 24;
const SHORTEST_STRETCH = 4;

const mean = (items, value) => items.reduce((sum, item) => sum + value(item), 0) / items.length;
const adaptedScore = ({ answer }) => answer.score;
const zeroShotScore = ({ answer }) => answer.zero_shot.score;

export function renderCharts(stream, task) {
  const items = stream.items.filter(({ answer }) => answer);
  const parts = stretches(items);
  $("#charts").replaceChildren(classMix(items, task), confidence(items, parts), changes(items, parts));
}

/** The stream in equal parts, each long enough for its mean to say something. */
function stretches(items) {
  const parts = Math.min(STRETCHES, Math.ceil(items.length / SHORTEST_STRETCH));
  const edge = (part) => Math.round((part * items.length) / parts);
  return Array.from({ length: parts }, (_, part) => items.slice(edge(part), edge(part + 1)));
}

function panel(title, figure, note, ...body) {
  const headline = el("p", { className: "headline" }, el("strong", {}, figure), note);
  return el("section", { className: "panel" }, el("h2", {}, title), headline, ...body);
}

const series = (className, text) => el("span", { className: `key ${className}` }, text);
const emptyPanel = (title, text) => panel(title, "–", "", el("p", { className: "empty" }, text));

function classMix(items, task) {
  const tally = (label) => Map.groupBy(items, ({ answer }) => label(answer));
  const [adapted, zeroShot] = [tally((a) => a.label), tally((a) => a.zero_shot.label)];
  // Until this tab has sent something, the task's buffer shows what other clients have.
  const buffered = Object.entries(task.buffer.per_class);
  const rows = items.length
    ? [...new Set([...adapted.keys(), ...zeroShot.keys()])].map((label) => [
        label,
        adapted.get(label)?.length ?? 0,
        zeroShot.get(label)?.length ?? 0,
      ])
    : buffered.filter(([, held]) => held);
  if (!rows.length) return emptyPanel("Class mix", "How often each class is the answer");

  const max = Math.max(...rows.flatMap(([, ...counts]) => counts));
  rows.sort((a, b) => b[1] - a[1] || labelText(a[0]).localeCompare(labelText(b[0])));
  const lines = rows.slice(0, rows.length > ROWS ? ROWS - 1 : ROWS).map(([label, ...counts]) => {
    const bars = counts.map((value, index) => {
      const className = ["adapted", "zero-shot"][index];
      return el("progress", { className, max, value, ariaLabel: `${className}: ${value}` });
    });
    const name = el("span", { title: labelText(label) }, labelText(label));
    return el("li", {}, name, el("div", {}, ...bars), el("span", {}, counts[0].toLocaleString()));
  });
  const more = rows.length > ROWS && el("small", {}, `and ${rows.length - lines.length} more`);
  const seen = rows.filter(([label, answers]) => label !== null && answers).length;
  const where = items.length ? "seen" : "in the buffer";
  const note = `of ${count(task.classes.length, "class", "classes")} ${where}`;
  return panel("Class mix", `${seen}`, note, el("ul", { className: "mix" }, ...lines), more);
}

function confidence(items, parts) {
  if (!items.length) return emptyPanel("Confidence", "The top score, adapted and zero-shot");
  const line = (className, score) => {
    const heights = parts.map((part) => 100 - 100 * mean(part, score));
    if (heights.length === 1) heights.push(heights[0]);
    const points = heights.map((y, part) => `${(100 * part) / (heights.length - 1)},${y}`);
    return svg("polyline", { class: className, points: points.join(" ") });
  };
  const lines = [line("zero-shot", zeroShotScore), line("adapted", adaptedScore)];
  const note = el("span", {}, series("adapted", "adapted"));
  note.append(series("zero-shot", `zero-shot ${percent(mean(items, zeroShotScore))}`));
  const chart = plot("Mean top score along the stream", 1, items.length, lines);
  return panel("Confidence", percent(mean(items, adaptedScore)), note, chart);
}

function changes(items, parts) {
  if (!items.length) return emptyPanel("Changed answers", "Where adapting overrules zero-shot");
  const shares = parts.map((part) => mean(part, isChanged));
  const top = Math.max(...shares) > 0.5 ? 1 : 0.5;
  const step = 100 / parts.length;
  const columns = shares.map((share, part) => {
    const height = Math.max(1.5, (100 * share) / top);
    return svg("rect", { x: (part + 0.15) * step, y: 100 - height, width: 0.7 * step, height });
  });
  const note = `${items.filter(isChanged).length} of ${count(items.length, "image")}`;
  const chart = plot("Share of changed answers along the stream", top, items.length, columns);
  return panel("Changed answers", percent(mean(items, isChanged)), note, chart);
}

function plot(description, top, images, marks) {
  const axis = (className, ...texts) =>
    el("div", { className, ariaHidden: "true" }, ...texts.map((text) => el("span", {}, text)));
  const grid = [0, 50, 100].map((y) => svg("line", { x1: 0, x2: 100, y1: y, y2: y }));
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" };
  return el(
    "div",
    { className: "plot" },
    axis("y", percent(top), percent(top / 2), "0"),
    svg("svg", { ...frame, "aria-label": description }, ...grid, ...marks),
    axis("x", "first image", images.toLocaleString()),
  );
}

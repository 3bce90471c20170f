// Choosing and dropping files, and how far they have got.

import { errorLine } from "../ui/actions.js";
import { button, el, redrawing, setText } from "../ui/dom.js";
import { panel } from "../ui/parts.js";
import { count, number } from "../ui/words.js";
import { chosenFiles, droppedFiles } from "./files.js";
import { uploadTo } from "./upload.js";

const LISTED_FAILURES = 200;

function progressText({ isSending, waiting, sent, lost }) {
  if (lost)
    return `A reload left ${count(lost, "file")} unsent. Choose the same files again, and only those will go.`;
  if (isSending) return `Sent ${number(sent.length)} of ${number(sent.length + waiting.length)}`;
  if (waiting.length) return `Stopped, with ${count(waiting.length, "file")} not sent.`;
  return sent.length ? `Sent ${count(sent.length, "image")}.` : "";
}

function failureList(total, listed) {
  const line = ({ path, reason }) => el("li", {}, el("strong", {}, path), " ", reason);
  const rest = total > listed.length && el("li", {}, `and ${number(total - listed.length)} more`);
  const list = el(
    "ul.failures",
    { tabIndex: 0, ariaLabel: "Failed files" },
    listed.map(line),
    rest,
  );
  return total ? [el("p.error", {}, `${count(total, "file")} failed`), list] : [];
}

function picker(text, properties, upload) {
  const input = el("input", { type: "file", hidden: true, ...properties });
  input.onchange = () => {
    upload.add(chosenFiles(input.files));
    input.value = ""; // so that the same choice can be made again
  };
  return [button("", text, () => input.click()), input];
}

/** The whole page takes drops, and `target` lights up. */
function takeDrops(target, upload, signal) {
  const carriesFiles = (event) =>
    event.dataTransfer.types.includes("Files") && !document.querySelector("dialog");
  const on = (type, handle) =>
    addEventListener(type, (event) => carriesFiles(event) && handle(event), { signal });
  on("dragover", () => target.classList.add("over"));
  on("dragleave", () => target.classList.remove("over"));
  on("drop", async (event) => {
    target.classList.remove("over");
    upload.add(await droppedFiles(event.dataTransfer));
  });
}

export function uploadPanel(task) {
  const upload = uploadTo(task.id);
  const [progress, text, problem, failures] = [
    el("progress", { ariaLabel: "Upload" }),
    el("p", { role: "status" }),
    errorLine(),
    el("div"),
  ];
  const drawFailures = redrawing(failures, failureList);
  const toggle = button(
    "",
    "",
    (event) => event.detail > 1 || (upload.isSending ? upload.stop() : upload.resume()),
  );
  const dismiss = button("", "", () => upload.discard());
  const report = el(
    "div.stack.tight",
    {},
    progress,
    text,
    problem,
    failures,
    el("div.row", {}, toggle, dismiss),
  );

  function show() {
    const { isSending, waiting, sent, lost } = upload;
    report.hidden = !(waiting.length || sent.length || lost || upload.failures.length);
    progress.hidden = toggle.hidden = !waiting.length;
    progress.value = sent.length / (sent.length + waiting.length || 1);
    dismiss.hidden = isSending;
    setText(text, progressText(upload));
    setText(problem, upload.problem);
    setText(toggle, isSending ? "Stop" : "Go on");
    setText(dismiss, waiting.length ? "Leave them out" : "Dismiss");
    drawFailures(upload.failures.length, upload.failures.slice(0, LISTED_FAILURES));
  }

  upload.addEventListener("change", show, { signal: task.signal });
  upload.addEventListener("change", task.refresh, { signal: task.signal });
  show();
  const files = picker("Choose images", { multiple: true, accept: "image/*,.heic,.heif" }, upload);
  const folder = picker("Choose folder", { webkitdirectory: true }, upload);
  const element = panel(
    "Add images",
    el("p.muted", {}, "Drop files or folders on this page."),
    el("div.row", {}, files, folder),
    report,
  );
  element.classList.add("upload");
  takeDrops(element, upload, task.signal);
  return element;
}

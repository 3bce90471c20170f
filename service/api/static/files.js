// Files from the pickers and from drops, folders included.

import { $ } from "./dom.js";

// With the folders in which a NAS or Windows keeps thumbnails, deleted files and old copies.
const HIDDEN =
  /^(\..*|@(eadir|__thumb|tmp|transcode|sharebin|recently-snapshot)|[#@]recycle|[#~]snapshot|\$recycle\.bin|recycler|system volume information|__macosx)$/i;
const isHidden = (path) => path.split("/").some((part) => HIDDEN.test(part));
// Browsers know no type for some image formats, so only a known other type rules a file out.
const mayBeImage = (file) => !file.type || file.type.startsWith("image/");

async function filesOf(entry) {
  if (isHidden(entry.name)) return [];
  if (entry.isFile) return [await new Promise((...callbacks) => entry.file(...callbacks))];
  const [reader, files] = [entry.createReader(), []];
  for (;;) {
    const entries = await new Promise((...callbacks) => reader.readEntries(...callbacks));
    if (!entries.length) return files.flat();
    files.push(...(await Promise.all(entries.map(filesOf))));
  }
}

async function dropped({ items, files }) {
  const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  return entries.length ? (await Promise.all(entries.map(filesOf))).flat() : [...files];
}

/** A folder often lists one class after another, which is the hardest order to learn from. */
function shuffled(files) {
  const keyed = files.map((file) => [Math.random(), file]);
  return keyed.sort(([a], [b]) => a - b).map(([, file]) => file);
}

/** Calls `receive(images, howManyOtherFiles)` for each choice or drop. */
export function onFiles(receive) {
  const sort = (files) => {
    const images = files.filter(mayBeImage);
    receive(shuffled(images), files.length - images.length);
  };
  for (const name of ["files", "folder"]) {
    const input = $(`#${name}`);
    $(`#choose-${name}`).onclick = () => input.click();
    input.onchange = () => {
      sort([...input.files].filter((file) => !isHidden(file.webkitRelativePath)));
      input.value = ""; // so that the same choice can be made again
    };
  }
  // The whole page takes drops: on a near miss the browser would leave it to show the file.
  const track = (over) => (event) => {
    if (!event.dataTransfer.types.includes("Files")) return false;
    event.preventDefault();
    $("#drop").classList.toggle("over", over);
    return true;
  };
  addEventListener("dragover", track(true));
  addEventListener("dragleave", track(false));
  addEventListener("drop", async (event) => {
    if (track(false)(event) && !$("#task").hidden) sort(await dropped(event.dataTransfer));
  });
}

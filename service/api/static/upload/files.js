// Files from pickers and drops, folders included, as {file, path}, or {path, reason} if unreadable.

// What systems keep beside the user's files: thumbnails, deleted files and old copies.
const JUNK = new Set([
  ...["@eadir", "#recycle", "#snapshot", "@tmp", "@sharebin", "@synoresource"], // Synology
  ...["@recycle", "@recently-snapshot", "@__thumb", "@transcode", "~snapshot"], // QNAP, NetApp
  ...["$recycle.bin", "recycler", "system volume information", "found.000"], // Windows
  ...["thumbs.db", "ehthumbs.db", "desktop.ini"],
  ...["__macosx", "network trash folder", "temporary items", "icon\r", "lost+found"],
]);

const isJunk = (name) => name.startsWith(".") || JUNK.has(name.toLowerCase());

export function chosenFiles(files) {
  const all = [...files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
  // Only inside a folder: what the user picked by name is meant.
  return all.filter(({ path }) => !path.split("/").slice(1).some(isJunk));
}

async function childrenOf(folder) {
  const [reader, children] = [folder.createReader(), []];
  for (;;) {
    const some = await new Promise((...callbacks) => reader.readEntries(...callbacks));
    if (!some.length) return children.filter(({ name }) => !isJunk(name));
    children.push(...some);
  }
}

async function filesUnder(entry) {
  const path = entry.fullPath.slice(1);
  try {
    if (entry.isFile)
      return [{ file: await new Promise((...callbacks) => entry.file(...callbacks)), path }];
    return (await Promise.all((await childrenOf(entry)).map(filesUnder))).flat();
  } catch {
    return [{ path, reason: "It cannot be read." }];
  }
}

export async function droppedFiles({ items, files }) {
  const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  return entries.length ? (await Promise.all(entries.map(filesUnder))).flat() : chosenFiles(files);
}

// Sending a few files, so that each succeeds or fails alone.

import { json } from "../api.js";
import { sleep } from "../timing.js";

const BATCH_IMAGES = 16;
const BATCH_BYTES = 32 * 2 ** 20;
const IMAGE_BYTES = 64 * 2 ** 20; // the service's limit
const RETRY_SECONDS = [1, 2, 4, 8, 15];

/** Why a file is not worth sending, if it is not. */
export function objectionTo(file) {
  // Browsers know no type for some image formats, so only a known other type rules a file out.
  if (file.type && !/^image\/|octet-stream/.test(file.type)) return "It is not an image.";
  return file.size > IMAGE_BYTES ? "It is larger than 64 MB." : undefined;
}

export function nextBatch(items) {
  let bytes = 0;
  return items
    .slice(0, BATCH_IMAGES)
    .filter(({ file }, place) => (bytes += file.size) <= BATCH_BYTES || !place);
}

async function classify(body, signal) {
  for (let attempt = 0; ; attempt++) {
    try {
      return (await json("POST", "classify", { body, signal })).results;
    } catch (error) {
      if (error.status === 413) return body.getAll("images").map(() => ({ error })); // a proxy's limit
      const seconds = [408, 429, 503, 504].includes(error.status) && RETRY_SECONDS[attempt];
      if (!seconds) throw error;
      await sleep(seconds);
    }
  }
}

/** Resolves to the {path, reason} of each file that failed. */
export async function sendBatch(taskId, items, signal) {
  const [form, paths, failures] = [new FormData(), [], []];
  form.append("task", taskId);
  for (const { file, path } of items) {
    try {
      // Read first: in a request, a file that has moved looks like a server that is down.
      form.append("images", new Blob([await file.arrayBuffer()]), path);
      paths.push(path);
    } catch {
      failures.push({ path, reason: "It was moved, renamed or changed after you chose it." });
    }
  }
  const results = paths.length ? await classify(form, signal) : [];
  return [
    ...failures,
    ...results.flatMap(({ error }, place) =>
      error ? { path: paths[place], reason: error.message } : [],
    ),
  ];
}

// Whether the server answers. While it does not, the whole page is marked as out of date.

import { request } from "./api.js";
import { poll } from "./timing.js";
import { setText } from "./ui/dom.js";

const PATIENCE_MS = 5000;

async function outage() {
  try {
    await request("GET", "readyz", { signal: AbortSignal.timeout(PATIENCE_MS) });
    return "";
  } catch (error) {
    const cause = error.status ? error.message : "The server is not answering.";
    return `${cause} What you see may be out of date. Still trying…`;
  }
}

export function watchServer(status, banner) {
  poll(async () => {
    const message = await outage();
    document.body.classList.toggle("stale", Boolean(message));
    setText(status, message ? "Not ready" : "Ready");
    setText(banner, message);
  });
}

// Waiting, repeating, and keeping slow replies in order.

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

/** Ends with `signal`, or after `seconds`: a lost connection may otherwise never fail. */
export const within = (seconds, signal) =>
  AbortSignal.any([signal, AbortSignal.timeout(1000 * seconds)]);

/** Runs `work` now, and then again and again while the tab can be seen. */
export async function poll(work, signal, seconds = 1) {
  await work();
  for (await sleep(seconds); !signal?.aborted; await sleep(seconds)) {
    if (!document.hidden) await work();
  }
}

/** Calls that come during a run share one later run, so an old reply never replaces a newer one. */
export function inTurn(work) {
  let running = Promise.resolve();
  let waiting = null;
  const start = () => {
    waiting = null;
    return (running = work());
  };
  return () => (waiting ??= running.then(start, start));
}

// Redrawing, and data that keeps itself fresh while the tab is visible.

const SHORTEST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 30000;
const RETRY_MS = 1000;
const PAUSE_PER_WORK = 8; // What is slow to get is asked for less often.

let drawPage = () => {};
let drawPending = false;

export function onRedraw(draw) {
  drawPage = draw;
}

/** Draws the page again, once for all the calls of this turn. */
export function redraw() {
  if (drawPending) return;
  drawPending = true;
  queueMicrotask(() => {
    drawPending = false;
    drawPage();
  });
}

/** Resolves after the time, or later when the tab is visible again, or when `signal` aborts. */
export function pause(milliseconds, signal) {
  return new Promise((resolve) => {
    const listening = new AbortController();
    const timer = setTimeout(check, milliseconds);
    function check() {
      if (document.hidden && !signal.aborted) return;
      clearTimeout(timer);
      listening.abort();
      resolve();
    }
    document.addEventListener("visibilitychange", check, { signal: listening.signal });
    signal.addEventListener("abort", check, { signal: listening.signal });
    if (signal.aborted) check();
  });
}

/**
 * Calls `load(signal)` over and over until `lifetime` aborts. The result has the last good `data`,
 * the last `error` or null, and `refresh()`, which drops a call in progress and asks again at once.
 */
export function watch(lifetime, load) {
  let round;
  const watched = {
    data: null,
    error: null,
    refresh() {
      round?.abort();
      round = new AbortController();
      repeat(AbortSignal.any([lifetime, round.signal]));
    },
  };

  async function repeat(signal) {
    while (!signal.aborted) {
      const began = performance.now();
      const outcome = await load(signal).then(
        (data) => ({ data, error: null }),
        (error) => ({ error }),
      );
      if (signal.aborted) return;
      Object.assign(watched, outcome);
      redraw();
      await null; // The drawing counts as work too.
      const earned = (performance.now() - began) * PAUSE_PER_WORK;
      await pause(
        outcome.error ? RETRY_MS : Math.min(Math.max(earned, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS),
        signal,
      );
    }
  }

  watched.refresh();
  return watched;
}

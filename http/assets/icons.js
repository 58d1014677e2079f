import { h } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";

const PATHS = {
  map: "M2 2h5v5H2zM9 2h5v5H9zM2 9h5v5H2zM9 9h5v5H9z",
  jobs: "M5.5 4H14M5.5 8H14M5.5 12H14M2 4h.5M2 8h.5M2 12h.5",
  queues: "M2 2v12M2 4.5h11M2 8h6M2 11.5h9",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9M10.5 10.5L14 14",
  system: `${RING}M8 2v12M10 3v10M12 4.5v7`,
  light: "M8 5a3 3 0 1 0 0 6a3 3 0 0 0 0-6M8 1v1M8 14v1M1 8h1M14 8h1M3 3l.8.8M12.2 12.2l.8.8M3 13l.8-.8M12.2 3.8L13 3",
  dark: "M13.5 9.5A6 6 0 0 1 6.5 2.5a6 6 0 1 0 7 7",
  keys: "M1.5 4h13v8.5h-13zM5 10h6M4 7h.1M6.7 7h.1M9.3 7h.1M12 7h.1",
  leave: "M6 2.5H3v11h3M7 8h7M11 5l3 3l-3 3",
  outside: "M7 3H3v10h10V9M9.5 2.5h4v4M13.5 2.5L7.5 8.5",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  info: `${RING}M8 7.5V11M8 5v.1`,
  check: `${RING}M5.25 8.25l2 2L11 6.25`,
  cross: `${RING}M5.75 5.75l4.5 4.5M10.25 5.75l-4.5 4.5`,
  clock: `${RING}M8 4.75V8l2.25 1.5`,
  play: `${RING}M6.75 5.5L10.5 8l-3.75 2.5z`,
  pause: `${RING}M6.5 5.75v4.5M9.5 5.75v4.5`,
  stop: `${RING}M3.75 3.75l8.5 8.5`,
  lock: "M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7",
  chip: "M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 6.5H4M1.5 9.5H4M12 6.5h2.5M12 9.5h2.5",
  again: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1L13.5 5.5M13.5 2v3.5H10",
  down: "M8 3v10M4 9l4 4l4-4",
};

/** Decoration: the words beside it, or its button's label, say what it means. */
export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: PATHS[name] }));
}

// The output of one attempt, followed as it is written.

import { findEnd, get, PAST_EVERY_END } from "./api.js";
import { h } from "./dom.js";
import { capital, size } from "./format.js";
import { icon } from "./icons.js";
import { taskName } from "./job-tasks.js";
import { pause, redraw } from "./live.js";
import { LogLines } from "./log-lines.js";
import { button, card, checkbox, select } from "./widgets.js";

const STREAMS = ["stdout_offset", "stderr_offset"];
const TAIL_BYTES = 128 * 1024;
const BETWEEN_READS_MS = 150;
const RETRY_MS = 1000;
const NEAR_END_PIXELS = 8;

/** Where to read on, so that at most the tail of each stream is left. */
async function offsetsOfTail(read, offsets) {
  const tail = {};
  for (const stream of STREAMS) {
    const from = offsets[stream];
    const readOn = async (distance) => {
      const page = await read({ stdout_offset: PAST_EVERY_END, stderr_offset: PAST_EVERY_END, [stream]: from + distance });
      return { next: page[stream] - from, more: page.more };
    };
    tail[stream] = from + Math.max(0, (await findEnd(readOn)) - TAIL_BYTES);
  }
  return tail;
}

/** The result has `log`, and a `state`: "loading", "waiting" for the start, "live", "ended" or "never". */
function follow(id, attempt, signal) {
  const followed = { log: new LogLines(), state: "loading", error: null };
  const read = (query) => get(`jobs/${id}/logs`, { query: { ...attempt, ...query, skip_cuts: true }, signal });
  let offsets = { stdout_offset: 0, stderr_offset: 0 };

  async function readMore() {
    const waits = followed.state !== "loading" && !followed.error;
    let page = await read({ ...offsets, follow: waits });
    if (page.more) {
      const tail = await offsetsOfTail(read, offsets);
      page = await read(tail);
      const skipped = tail.stdout_offset - offsets.stdout_offset + tail.stderr_offset - offsets.stderr_offset;
      followed.log.remark(`${size(skipped)} left out`);
    }
    if (page.skipped > 0) followed.log.remark(`${size(page.skipped)} not kept on the node`);
    followed.log.append("stdout", page.stdout);
    followed.log.append("stderr", page.stderr);
    offsets = { stdout_offset: page.stdout_offset, stderr_offset: page.stderr_offset };
    if (page.no_such_attempt) return waits ? "never" : "waiting";
    return page.ended ? "ended" : "live";
  }

  async function repeat() {
    while (!signal.aborted) {
      Object.assign(followed, await readMore().then((state) => ({ state, error: null }), (error) => ({ error })));
      redraw();
      if (followed.error ? !followed.error.passing : ["ended", "never"].includes(followed.state)) return;
      await pause(followed.error ? RETRY_MS : BETWEEN_READS_MS, signal);
    }
  }

  repeat();
  return followed;
}

function lastWords({ log, state, error }, job, task) {
  if (error) return `${capital(error.message)}.${error.passing ? " This page keeps trying." : ""}`;
  if (job.spec.output) return `The output goes to ${job.spec.output}.`;
  if (job.spec.error) return `Standard error goes to ${job.spec.error}.`;
  if (log.lines.length > 0 || state === "loading") return "";
  if (state === "ended") return "It wrote nothing.";
  if (state === "never") return "It never started.";
  return task.attempts.length === 0 ? "The output appears here when it starts." : "It has written nothing so far.";
}

export function jobOutput(id, lifetime) {
  let followed = null;
  let source = "";
  let reading;
  /** `{task, attempt}`, if the user wants another than the latest. */
  let pinned = null;
  let wrapped = true;
  let atEnd = true;
  let drawn = {};

  function switchTo(attempt) {
    if (source === JSON.stringify(attempt)) return;
    source = JSON.stringify(attempt);
    reading?.abort();
    reading = new AbortController();
    followed = follow(id, attempt, AbortSignal.any([lifetime, reading.signal]));
    atEnd = true;
  }

  function scrollToEnd() {
    const box = document.querySelector(".log");
    if (box) box.scrollTop = box.scrollHeight;
  }

  function onscroll({ target }) {
    const before = atEnd;
    atEnd = target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_END_PIXELS;
    if (atEnd !== before) redraw();
  }

  function box(job, task) {
    const { log } = followed;
    const words = lastWords(followed, job, task);
    const inputs = `${source} ${log.version} ${wrapped} ${words}`;
    if (drawn.inputs === inputs) return drawn.box;
    if (atEnd) queueMicrotask(scrollToEnd);
    const content = [
      log.shortened && h("p.remark", "This is the end of the output. For all of it: ", h("code", `berth logs ${id}`)),
      log.lines.map(({ serial, kind, text }) => h("p", { key: serial, class: kind }, text)),
      words && h("p.remark", words),
    ];
    const props = { key: source, class: wrapped && "wrapped", tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Output" };
    drawn = { inputs, box: h("div.log", { ...props, onscroll }, content) };
    return drawn.box;
  }

  function render(job, task) {
    const name = taskName(job, task);
    const latest = Math.max(1, task.attempts.length);
    const attempt = pinned?.task === name ? pinned.attempt : latest;
    switchTo({ group: task.group, index: task.index, attempt });
    const pin = (value) => {
      pinned = Number(value) === latest ? null : { task: name, attempt: Number(value) };
      redraw();
    };
    const wrap = (checked) => {
      wrapped = checked;
      redraw();
    };
    const tools = [
      !atEnd && button([icon("down"), "To the end"], scrollToEnd, { class: "small" }),
      followed.state === "live" && !followed.error && task.state === "running" && h("span.pulse.good", "Following"),
      latest > 1 && select("Attempt", task.attempts.map((_, place) => [place + 1, `Attempt ${place + 1}`]), attempt, pin),
      checkbox("Wrap lines", wrapped, wrap),
    ];
    return card(job.task_counts.total > 1 ? `Output of ${name.replace(/^Task /, "task ")}` : "Output", { tools }, box(job, task));
  }

  return { render };
}

// A job's timeline: its latest events, the newest first.

import { findEnd, get } from "./api.js";
import { h } from "./dom.js";
import { beyondExitCode, capital, count } from "./format.js";
import { taskName } from "./job-tasks.js";
import { watch } from "./live.js";
import { card, eventLine, eventList, nodeLink, symbolOf, toneOf } from "./widgets.js";

const EVENTS_KEPT = 200;

/** The state whose look an event has, and its words. */
function describe(job, event) {
  const task = taskName(job, event) + (event.attempt > 1 ? `, attempt ${event.attempt},` : "");
  const where = event.node && [" on ", nodeLink(event.node)];
  const outcome = { lost: "was lost", cancelled: "was cancelled" }[event.state] ?? event.state;
  const code = event.exit_code ? ` with exit code ${event.exit_code}` : "";
  const known = {
    submitted: ["submitted", "Submitted"],
    task_assigned: ["submitted", [`${task} was placed`, where]],
    task_started: ["running", [`${task} started`, where]],
    task_retrying: ["retrying", `${task} ended${code}, and will be tried again`],
    task_ended: [event.state, `${task} ${outcome}${code}`],
    task_returned: ["running", [`${task} counts again, since its node is back`, where]],
    executor_added: ["submitted", [`Executor ${event.index} was set up`, where]],
    executor_removed: ["cancelled", `Executor ${event.index} was given up`],
    held: ["held", "Held"],
    released: ["running", "Released"],
    cancelling: ["cancelled", "Asked to cancel"],
    closed: ["submitted", "The pool was closed"],
    ended: [event.state, `The job ${outcome}${code}`],
  };
  return known[event.kind] ?? ["submitted", capital(event.kind)];
}

export function jobEvents(id, lifetime) {
  let latest = { events: [], next: 0, ended: false };

  async function load(signal) {
    if (latest.ended) return latest;
    const read = (after) => get(`jobs/${id}/events`, { query: { after }, signal });
    let page = await read(latest.next);
    const kept = page.more ? [] : latest.events;
    if (page.more) {
      const from = latest.next;
      const readOn = (distance) => read(from + distance).then(({ next, more }) => ({ next: next - from, more }));
      page = await read(Math.max(from, from + (await findEnd(readOn)) - EVENTS_KEPT));
    }
    latest = { ...page, events: [...kept, ...page.events].slice(-EVENTS_KEPT) };
    return latest;
  }

  const watched = watch(lifetime, load);

  function render(job) {
    const events = watched.data?.events ?? [];
    const line = (event) => {
      const [state, words] = describe(job, event);
      return eventLine(event.sequence, toneOf(state), symbolOf(state), words, event.at, capital(beyondExitCode(event)));
    };
    const earlier = events[0]?.sequence > 1;
    return card(
      "Timeline",
      { tools: earlier && h("span.muted.small", `The latest ${count(events.length, "event")}`) },
      events.length > 0 ? eventList("Events", events.map(line).reverse()) : watched.data && h("p.note", "No event is recorded."),
    );
  }

  return { render };
}

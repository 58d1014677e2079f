// A page of a job's tasks, each with its attempts along the job's time.

import { h } from "./dom.js";
import { beyondExitCode, elapsed, moment, number, percent, rounded } from "./format.js";
import { badge, button, card, dash, nodeLink, table, taskProgress, time, toneOf } from "./widgets.js";

export const TASKS_PER_PAGE = 10;

export function taskName(job, { group, index }) {
  return job.groups.length > 1 ? `${group}-${index}` : `Task ${index}`;
}

function devicesOf(task) {
  const text = task.devices.map(({ id, share }) => (share < 1 ? `${id} (${rounded(100 * share)}%)` : id)).join(", ");
  return text ? h("span.clip.devices", { title: text }, text) : dash;
}

function toneOfAttempt(attempt, task) {
  if (!attempt.ended_at) return "busy";
  if (attempt === task.attempts.at(-1) && task.state !== "pending") return toneOf(task.state);
  return attempt.evicted ? "warn" : "bad";
}

function lane(job, task) {
  const now = Date.now();
  const at = (time) => (time ? Date.parse(time) : now);
  const [first, last] = [at(job.started_at), at(job.ended_at)];
  const bar = (attempt, place) => {
    const [from, until] = [Math.max(first, at(attempt.started_at)), Math.min(last, at(attempt.ended_at))];
    return h("span", {
      class: toneOfAttempt(attempt, task),
      title: `Attempt ${place + 1} on ${attempt.node}: ${elapsed(attempt.started_at, attempt.ended_at)} from ${moment(from)}`,
      vars: { from: percent(from - first, last - first), length: percent(until - from, last - first) },
    });
  };
  return [
    job.started_at && h("span.lane", task.attempts.map((attempt, place) => attempt.started_at && bar(attempt, place))),
    beyondExitCode(task) && task.reason !== job.reason && h("span.clip.remark", { title: task.reason }, task.reason),
  ];
}

/** `skip` tasks come before this page. `choose(task)` asks for a task's output. */
export function tasksCard(job, { skip, turnPage, chosen, choose }) {
  const { total } = job.task_counts;
  if (total === 0) return card("Tasks", {}, h("p.note", "This pool has been given no task."));
  const name = (task) =>
    total === 1
      ? taskName(job, task)
      : h("button.pick", { type: "button", "data-item": true, "aria-pressed": task === chosen }, taskName(job, task));
  const axis = job.started_at && h("span.axis", time(job.started_at), job.ended_at ? time(job.ended_at) : h("span", "now"));
  const any = (test) => job.tasks.some(test);
  const columns = [
    { title: "Task", cell: name },
    { title: "State", cell: (task) => badge(task.state) },
    { title: "Node", cell: (task) => (task.node ? nodeLink(task.node) : dash) },
    any((task) => task.devices.length > 0) && { title: "Devices", cell: devicesOf },
    any((task) => task.attempts.length > 1) && { title: "Attempts", class: "right", cell: (task) => task.attempts.length },
    any((task) => task.exit_code !== null) && { title: "Exit", class: "right", cell: (task) => task.exit_code ?? dash },
    { title: "Ran for", class: "right", cell: (task) => (task.started_at ? elapsed(task.started_at, task.ended_at) : dash) },
    { title: axis, class: "rest", cell: (task) => lane(job, task) },
  ];
  const rowProps = (task) => ({
    key: `${task.group} ${task.index}`,
    class: total > 1 && (task === chosen ? "opens chosen" : "opens"),
    onclick: () => choose(task),
  });
  const pages = Math.ceil(total / TASKS_PER_PAGE);
  const page = skip / TASKS_PER_PAGE + 1;
  const goTo = (wanted) => turnPage((Math.min(Math.max(Math.round(wanted) || 1, 1), pages) - 1) * TASKS_PER_PAGE);
  const pageProps = { key: page, type: "number", min: 1, max: pages, placeholder: page, "aria-label": "Go to page" };
  return card(
    "Tasks",
    { tools: total > 1 && taskProgress(job.task_counts, true) },
    h("div.tasks", table("Tasks", columns, job.tasks, rowProps)),
    pages > 1 &&
      h(
        "div.pager",
        button("Previous", () => goTo(page - 1), { class: "small", disabled: page === 1 }),
        h("span.muted", "Page ", h("input", { ...pageProps, onchange: ({ target }) => goTo(target.valueAsNumber) }), ` of ${number(pages)}`),
        button("Next", () => goTo(page + 1), { class: "small", disabled: page === pages }),
      ),
  );
}

// The list of jobs. The scheduler searches and pages, so the page never holds more than it shows.

import { get } from "./api.js";
import { h } from "./dom.js";
import { commandLine, elapsed, needs, number } from "./format.js";
import { pause, redraw, watch } from "./live.js";
import { jobAddress, jobsAddress, rewriteAddress } from "./routes.js";
import { badge, button, checkbox, choice, dash, empty, heading, placeholder, searchBox, select } from "./widgets.js";
import { stateOf, table, taskProgress, time } from "./widgets.js";

const PAGE = 50;
const TYPING_PAUSE_MS = 120;
const ID_WORD = /(?<!\S)#(\d{1,15})(?!\S)/;
const NO_FILTER = { search: "", state: "", queue: "", own: "" };

/** The words for each choice, and what it asks the scheduler for. */
const STATES = {
  "": ["All", [{}, { finished: true }]],
  active: ["Active", [{}]],
  running: ["Running", [{ state: "running" }]],
  pending: ["Pending", [{ state: "pending" }]],
  finished: ["Finished", [{ finished: true }]],
  failed: ["Failed", [{ finished: true, state: "failed,lost" }]],
};

/** One more than a page, if there are as many. An answer ends early when it has looked at many jobs. */
async function collect(query, signal) {
  const jobs = [];
  let { before } = query;
  do {
    const page = await get("jobs", { query: { ...query, before, limit: PAGE + 1 - jobs.length }, signal });
    jobs.push(...page.jobs);
    before = page.next_before;
  } while (before && jobs.length <= PAGE);
  return jobs;
}

async function collectOne(id, query, signal) {
  const { jobs } = await get("jobs", { query: { ...query, before: id + 1, limit: 1 }, signal });
  return jobs.filter((job) => job.id === id);
}

async function loadPage({ search, state, queue, own, before }, signal) {
  const id = search.match(ID_WORD)?.[1];
  const filter = { search: search.replace(ID_WORD, ""), queue, own: own && true, before };
  const found = new Map();
  // The unfinished first: a job that ends in between is then seen twice, and not missed.
  for (const list of STATES[state][1]) {
    const query = { ...filter, ...list };
    for (const job of await (id ? collectOne(Number(id), query, signal) : collect(query, signal))) found.set(job.id, job);
  }
  const jobs = [...found.values()].sort((one, other) => other.id - one.id);
  return { jobs: jobs.slice(0, PAGE), hasOlder: jobs.length > PAGE };
}

function remark(job) {
  const text = job.reason || commandLine(job.command);
  return h("span.clip.muted", { class: !job.reason && "mono", title: text }, text);
}

const COLUMNS = [
  { title: "Job", cell: (job) => h("a", { href: jobAddress(job.id), "data-item": true }, `#${job.id}`) },
  { title: "Name", cell: (job) => h("span.clip.name", { title: job.name }, job.name || dash) },
  { title: "State", cell: (job) => badge(stateOf(job)) },
  { title: "User", cell: (job) => h("span.clip.user", job.user) },
  { title: "Queue", cell: (job) => h("span.clip.queue", job.queue) },
  { title: "Each task needs", cell: (job) => h("span.clip.needs", needs(job.resources)) },
  { title: "Tasks", cell: ({ task_counts: counts }) => (counts.total === 1 ? h("span.muted", 1) : taskProgress(counts)) },
  { title: "Submitted", cell: (job) => time(job.submitted_at) },
  { title: "Ran for", class: "right", cell: (job) => (job.started_at ? elapsed(job.started_at, job.ended_at) : dash) },
  { title: "Reason or command", class: "rest", cell: remark },
];

/** A click anywhere in a row follows its link, unless it selects text. */
function openRow({ target, currentTarget }) {
  if (!target.closest("a") && getSelection().isCollapsed) currentTarget.querySelector("a").click();
}

function noJobs() {
  return empty("jobs", "No jobs yet", h("p", "Submit one, and it appears here:"), h("pre.command", "berth submit --gpu 1 -- sleep 60"));
}

export function jobsView({ query, signal, status }) {
  const settings = { ...NO_FILTER, before: "", ...query };
  if (!Object.hasOwn(STATES, settings.state)) settings.state = "";
  /** The `before` of each page that the user has come through. */
  let newerPages = [];
  let typing = false;

  async function load(signal) {
    const asked = { ...settings };
    if (typing) await pause(TYPING_PAUSE_MS, signal);
    typing &&= signal.aborted;
    return { ...(await loadPage(asked, signal)), address: jobsAddress(asked) };
  }

  const watched = watch(signal, load);
  const queues = watch(signal, (signal) => get("queues", { signal }));

  function show(changes) {
    Object.assign(settings, changes);
    rewriteAddress(jobsAddress(settings));
    watched.refresh();
    redraw();
  }

  function filter(changes) {
    newerPages = [];
    typing = "search" in changes;
    show({ ...changes, before: "" });
  }

  function turnPage(before) {
    show({ before });
    scrollTo(0, 0);
  }

  function older() {
    newerPages.push(settings.before);
    turnPage(watched.data.jobs.at(-1).id);
  }

  function toolbar() {
    const names = new Set([...(queues.data ?? []).map(({ name }) => name), settings.queue].filter(Boolean));
    const states = Object.fromEntries(Object.entries(STATES).map(([state, [words]]) => [state, words]));
    const queueOptions = [["", "All queues"], ...[...names].map((name) => [name, name])];
    return h(
      "div.toolbar",
      searchBox("Search by name, user, command or #id", settings.search, (search) => filter({ search })),
      choice("State", states, settings.state, (state) => filter({ state })),
      (names.size > 1 || settings.queue) && select("Queue", queueOptions, settings.queue, (queue) => filter({ queue })),
      checkbox("Only mine", Boolean(settings.own), (own) => filter({ own: own ? "true" : "" })),
    );
  }

  function list() {
    if (!watched.data || watched.error?.passing === false) return placeholder(watched);
    const { jobs, hasOlder, address } = watched.data;
    const busy = address !== jobsAddress(settings);
    if (jobs.length === 0 && address === jobsAddress()) return noJobs();
    if (jobs.length === 0) {
      const advice = h("p", "Every word has to be the job's id, or a part of its name, user, queue or command.");
      return empty("search", "No job matches", settings.search && advice, button("Show all jobs", () => filter(NO_FILTER)));
    }
    return h(
      "div.card.job-list",
      { "aria-busy": busy },
      table("Jobs", COLUMNS, jobs, (job) => ({ key: job.id, class: "opens", onclick: openRow })),
      (hasOlder || settings.before) &&
        h(
          "div.pager",
          button("Newer", () => turnPage(newerPages.pop() ?? ""), { disabled: !settings.before }),
          button("Older", () => busy || older(), { disabled: !hasOlder }),
        ),
    );
  }

  function render() {
    const totals = status.data && `${number(status.data.jobs_running)} running, ${number(status.data.jobs_pending)} pending`;
    return [heading({ title: "Jobs", beside: h("span.muted", totals) }), toolbar(), list()];
  }

  return { title: () => "Jobs", render };
}

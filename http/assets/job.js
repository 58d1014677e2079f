// One job: why it waits or how it ended, what it is, and what can be done with it.

import { get, post } from "./api.js";
import { ask, report } from "./dialogs.js";
import { h } from "./dom.js";
import { beyondExitCode, capital, commandLine, count, duration, elapsed, moment, needs } from "./format.js";
import { icon } from "./icons.js";
import { jobEvents } from "./job-events.js";
import { jobOutput } from "./job-output.js";
import { TASKS_PER_PAGE, tasksCard } from "./job-tasks.js";
import { redraw, watch } from "./live.js";
import { jobAddress, jobsAddress, mapAddress } from "./routes.js";
import { badge, button, callout, card, checkbox, empty, facts, heading, jobLink, nodeLink } from "./widgets.js";
import { placeholder, stateOf, time, toneOf } from "./widgets.js";

const isActive = (job) => job.state === "pending" || job.state === "running";

/** The scheduler shows the environment to those who may control a job, and to nobody else. */
const mayControl = (job) => job.environment !== null;

function explanation(job, why) {
  const reason = capital(beyondExitCode(job));
  if (job.state === "failed" || job.state === "lost") {
    const code = job.exit_code === null ? "" : ` with exit code ${job.exit_code}`;
    return callout("bad", "warning", job.state === "lost" ? "Lost" : `Failed${code}`, reason);
  }
  if (!reason || !isActive(job)) return reason && callout(toneOf(job.state), "info", capital(job.state), reason);
  if (why?.never) return callout("bad", "warning", "This job will never start as things are", reason);
  if (job.state === "pending") return callout("warn", "clock", "Why it waits", reason);
  return callout("busy", "info", job.task_counts.pending > 0 ? "Why some tasks wait" : "Note", reason);
}

/** The job's owner chose the address, so it is no link unless it is plainly one to a web page. */
function quickLink([label, address]) {
  if (!/^https?:\/\//i.test(address)) return h("span.tag", `${label}: ${address}`);
  const props = { key: label, href: address, title: address, target: "_blank", rel: "noopener noreferrer" };
  return h("a.button.quick-link", props, h("span.clip", label), icon("outside"));
}

function groupFacts(job) {
  const one = job.groups.length === 1;
  return job.groups.map(({ name, tasks, resources, command, after }) => {
    const shape = `${count(tasks, "task")} of ${needs(resources)}${after.length > 0 ? `, after ${after.join(", ")}` : ""}`;
    if (!command?.length) return [name, !one && shape, "wide"];
    return [one ? "Command" : `${name}: ${shape}`, h("pre.command", { tabindex: 0 }, commandLine(command)), "wide"];
  });
}

function details(job) {
  const links = (ids) => ids.length > 0 && ids.map((id) => [jobLink(id), " "]);
  const path = (name, value) => [name, value && h("span.mono", value), "wide"];
  const executor = ({ index, node, devices }) => h("div", `${index}: `, nodeLink(node), " ", devices.map(({ id }) => id).join(", "));
  const endpoint = ({ role, index, host, port }) => h("div", `${role}-${index} `, h("span.mono", `${host}:${port}`));
  return facts([
    ["User", h("a", { href: jobsAddress({ search: job.user }) }, job.user)],
    ["Queue", h("a", { href: jobsAddress({ queue: job.queue }) }, job.queue)],
    [job.task_counts.total === 1 ? "Needs" : "Each task needs", job.groups.length === 1 && needs(job.resources)],
    ["Submitted", time(job.submitted_at)],
    ["Waited", elapsed(job.submitted_at, job.started_at ?? job.ended_at)],
    [isActive(job) ? "Running for" : "Ran for", job.started_at && elapsed(job.started_at, job.ended_at)],
    ["Ended", job.ended_at && moment(job.ended_at)],
    ["Exit code", job.exit_code],
    ["Priority", job.priority || null],
    ["Time limit", job.time_limit_ms && duration(job.time_limit_ms)],
    ["Retries", job.retries || null],
    ["Framework", job.framework],
    ["After the success of", links(job.after_ok)],
    ["After the end of", links(job.after_any)],
    ...groupFacts(job),
    ["Details", !mayControl(job) && `Only ${job.user} and admins see its command, paths, links and errors.`, "wide"],
    path("Image", job.spec?.image),
    ["GPU model", job.resources.gpu_model],
    ["FPGA model", job.resources.fpga_model],
    path("FPGA image", job.resources.bitstream),
    path("Constraint", job.resources.constraint),
    path("Folder", job.working_dir),
    path("Checkpoints", mayControl(job) && job.checkpoint_path),
    ["Files", job.has_files && mayControl(job) && ["It has left files: ", h("code", `berth fetch ${job.id}`)], "wide"],
    ["Output", job.has_cut_output && "Its node has not kept all of it.", "wide"],
    ["Executors", job.executors.length > 0 && job.executors.map(executor), "wide"],
    ["Endpoints", job.endpoints.length > 0 && job.endpoints.map(endpoint), "wide"],
  ]);
}

async function cancel(job) {
  let kill = false;
  const agreed = await ask({
    title: `Cancel job ${job.id}?`,
    content: [
      h("p", h("b", job.name), ` belongs to ${job.user}. Its running tasks get SIGTERM, and are killed after their grace period.`),
      checkbox("Kill them at once", kill, (checked) => (kill = checked)),
    ],
    confirm: "Cancel the job",
    dismiss: "Keep it",
    danger: true,
  });
  if (agreed) await report(post(`jobs/${job.id}/cancel`, { kill }), `Job ${job.id} is being cancelled.`);
}

async function rerun(job) {
  const content = h("p", "This submits ", h("b", job.name), " as a new job, with the same command, environment and files.");
  if (!(await ask({ title: `Run job ${job.id} again?`, content, confirm: "Submit" }))) return;
  const submitted = await report(post(`jobs/${job.id}/rerun`), `Job ${job.id} was submitted again.`);
  if (submitted) location.assign(jobAddress(submitted.id));
}

const hold = ({ id }) => report(post(`jobs/${id}/hold`), `Job ${id} starts no more tasks.`);
const release = ({ id }) => report(post(`jobs/${id}/release`), `Job ${id} may go on.`);

function noSuchJob(id) {
  const back = h("a.button", { href: jobsAddress() }, "Show all jobs");
  return empty("search", `There is no job ${id}`, h("p", "It never existed, or it has left the scheduler's history."), back);
}

export function jobView({ name: id, signal, status }) {
  if (!/^\d+$/.test(id)) return { title: () => "No such job", render: () => noSuchJob(id) };
  let skipped = 0;
  /** The task whose output is shown, on whichever page it is. */
  let chosen = null;

  async function load(signal) {
    const skip = skipped;
    const job = await get(`jobs/${id}`, { query: { skip_tasks: skip, max_tasks: TASKS_PER_PAGE }, signal });
    const why = job.state === "pending" ? await get(`jobs/${id}/why`, { signal }) : null;
    return { job, why, skip };
  }

  const watched = watch(signal, load);
  const events = jobEvents(id, signal);
  const output = jobOutput(id, signal);

  function turnPage(skip) {
    skipped = skip;
    watched.refresh();
  }

  function choose(task) {
    chosen = task;
    redraw();
  }

  function actions(job) {
    const action = (label, act, props) => button(label, () => act(job).then(watched.refresh), props);
    const controllable = isActive(job) && mayControl(job);
    const holdsDevices =
      job.executors.some(({ devices }) => devices.length > 0) ||
      (job.task_counts.running > 0 && job.groups.some(({ resources }) => Object.values(resources.devices).some(Boolean)));
    return [
      Object.entries(job.links).map(quickLink),
      holdsDevices && h("a.button", { href: mapAddress({ colour: "job", job: job.id }) }, icon("map"), "On the map"),
      controllable && job.held && action("Release", release),
      controllable && !job.held && job.task_counts.pending > 0 && action("Hold", hold),
      controllable && action("Cancel job", cancel, { class: "danger" }),
      !isActive(job) && job.user === status.data?.user && action([icon("again"), "Run again"], rerun),
    ];
  }

  function render() {
    if (watched.error?.status === 404) return noSuchJob(id);
    if (!watched.data) return placeholder(watched);
    const { job, why, skip } = watched.data;
    const firstIn = (state) => job.tasks.find((task) => task.state === state);
    chosen ??= firstIn("failed") ?? firstIn("running") ?? job.tasks[0];
    chosen = job.tasks.find(({ group, index }) => group === chosen.group && index === chosen.index) ?? chosen;
    const refusal = h("p.note", `Only ${job.user} and admins may read it.`);
    return [
      heading({
        parent: ["Jobs", jobsAddress()],
        title: [job.name, " ", h("span.muted", `#${job.id}`)],
        beside: badge(stateOf(job)),
        actions: actions(job),
      }),
      explanation(job, why),
      h(
        "div.columns",
        h(
          "div",
          tasksCard(job, { skip, turnPage, chosen, choose }),
          chosen && (mayControl(job) ? output.render(job, chosen) : card("Output", {}, refusal)),
        ),
        h("div", card("Details", {}, details(job)), events.render(job)),
      ),
    ];
  }

  return { title: () => `${watched.data?.job.name ?? "Job"} #${id}`, render };
}

// What each queue holds against what it is guaranteed, and what users have used.

import { get, getMap } from "./api.js";
import { h } from "./dom.js";
import { count, number, percent, resourceName, size } from "./format.js";
import { watch } from "./live.js";
import { jobsAddress } from "./routes.js";
import { card, heading, placeholder, table } from "./widgets.js";

const USERS_LISTED = 50;
const HOURS = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const FIRST_RESOURCES = ["gpu", "fpga"];
const LAST_RESOURCES = ["cpu", "memory"];

function inOrder(names) {
  const rank = (name) => (FIRST_RESOURCES.includes(name) ? FIRST_RESOURCES.indexOf(name) - 2 : LAST_RESOURCES.indexOf(name) + 1);
  return [...new Set(names)].sort((one, other) => rank(one) - rank(other) || (one < other ? -1 : 1));
}

/** How much the cluster has of each kind of device, and of CPUs. */
function totalsOf({ nodes }) {
  const totals = new Map([["cpu", 0]]);
  for (const node of nodes) {
    totals.set("cpu", totals.get("cpu") + node.cpu);
    for (const { kind } of node.devices) totals.set(kind, (totals.get(kind) ?? 0) + 1);
  }
  return totals;
}

const amountsOf = (queue, resource) => ["held", "guarantee", "ceiling", "user_limit"].map((column) => queue[column][resource]);

/** All queues have one scale for a resource, so that their bars can be compared. */
function scaleOf(resource, { queues, totals }) {
  return Math.max(totals.get(resource) ?? 0, ...queues.flatMap((queue) => amountsOf(queue, resource).map((amount) => amount ?? 0)));
}

function resourceRow(queue, resource, data) {
  const [held = 0, guarantee, ceiling, userLimit] = amountsOf(queue, resource);
  const scale = scaleOf(resource, data);
  const words = resource === "memory" ? size : number;
  const beyond = guarantee === undefined ? 0 : held - guarantee;
  const total = data.totals.get(resource);
  const notes = [
    beyond > 0 && `${words(beyond)} borrowed`,
    guarantee !== undefined && `guarantee ${words(guarantee)}`,
    ceiling !== undefined && `ceiling ${words(ceiling)}`,
    userLimit !== undefined && `${words(userLimit)} per user`,
  ];
  const marker = (kind, at) => at !== undefined && h("i", { class: kind, vars: { at: percent(at, scale) } });
  const vars = { within: percent(Math.min(held, guarantee ?? held), scale), held: percent(held, scale) };
  return h(
    "div",
    { key: resource },
    h(
      "dt",
      h("b", resourceName(resource)),
      h("span", `${words(held)} held`, total > 0 && ` of ${words(total)}`),
      h("span.muted", notes.filter(Boolean).join(" · ")),
    ),
    h("dd", h("span.bullet", { vars }, marker("guarantee", guarantee), marker("ceiling", ceiling))),
  );
}

function queueCard(queue, data) {
  const named = [queue.guarantee, queue.ceiling, queue.user_limit].flatMap(Object.keys);
  const held = Object.keys(queue.held).filter((resource) => queue.held[resource] > 0);
  const resources = inOrder([...data.totals.keys(), ...named, ...held]);
  const tools = [
    !queue.configured && h("span.tag", "no longer configured"),
    queue.configured && !queue.open && h("span.tag", "not open to you"),
    queue.weight !== 1 && h("span.tag", `weight ${queue.weight}`),
    h("a", { href: jobsAddress({ queue: queue.name, state: "active" }), "data-item": true }, count(queue.jobs, "job")),
  ];
  return card(queue.name, { tools }, h("dl.shares-of-queue", resources.map((resource) => resourceRow(queue, resource, data))));
}

function legend() {
  const fill = (colour) => h("i.dot", { vars: { fill: `linear-gradient(var(${colour}) 0 0)` } });
  return h(
    "div.legend",
    h(
      "div.shapes",
      h("span.key", fill("--accent"), "Held"),
      h("span.key", fill("--owner-1"), "Borrowed beyond the guarantee"),
      h("span.key", h("i.guarantee"), "Guarantee"),
      h("span.key", h("i.ceiling"), "Ceiling"),
    ),
  );
}

function usageCard(usage) {
  const title = "Use since the cluster began";
  if (usage.length === 0) return card(title, {}, h("p.note", "No job has run yet."));
  const kinds = inOrder(usage.flatMap(({ hours }) => Object.keys(hours)));
  const hoursOf = (row, kind) => row.hours[kind] ?? 0;
  const rows = usage.toSorted((one, other) => hoursOf(other, kinds[0]) - hoursOf(one, kinds[0])).slice(0, USERS_LISTED);
  const columns = [
    { title: "User", cell: ({ user }) => h("a", { href: jobsAddress({ search: user }) }, user) },
    { title: "Queue", cell: ({ queue }) => queue },
    ...kinds.map((kind) => ({ title: `${resourceName(kind)} hours`, class: "right", cell: (row) => HOURS.format(hoursOf(row, kind)) })),
  ];
  const tools = usage.length > rows.length && h("span.muted", `The largest ${rows.length} of ${number(usage.length)}`);
  return card(title, { tools }, table(title, columns, rows, ({ user, queue }) => ({ key: `${queue} ${user}` })));
}

export function queuesView({ signal }) {
  let totals = null;

  async function load(signal) {
    const [queues, usage] = await Promise.all([get("queues", { signal }), get("usage", { signal })]);
    totals ??= totalsOf(await getMap(signal));
    return { queues, usage, totals };
  }

  const watched = watch(signal, load);

  function render() {
    const { data } = watched;
    if (!data) return placeholder(watched);
    const guaranteed = data.queues.some((queue) => Object.keys({ ...queue.guarantee, ...queue.ceiling }).length > 0);
    return [
      heading({ title: "Queues", actions: guaranteed && legend() }),
      !guaranteed &&
        h("p.muted", "No queue has a guarantee, so users get equal shares. Set them under ", h("code", "queues"), " in the scheduler's file."),
      h("div.queues", data.queues.map((queue) => queueCard(queue, data))),
      usageCard(data.usage),
    ];
  }

  return { title: () => "Queues", render };
}

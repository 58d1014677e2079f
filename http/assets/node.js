// One node: its devices and containers, its use over time, and what it has mended.

import { get, post } from "./api.js";
import { ask, report } from "./dialogs.js";
import { h } from "./dom.js";
import { capital, count, moment, number, resourceName, rounded, size, sum } from "./format.js";
import { watch } from "./live.js";
import { modelsOf } from "./map-nodes.js";
import { devicesCard, leftOutCard, linksCard } from "./node-devices.js";
import { mapAddress } from "./routes.js";
import { usageChart } from "./usage-chart.js";
import { badge, button, callout, card, dash, empty, eventLine, eventList, facts, figure, heading } from "./widgets.js";
import { jobLink, meter, placeholder, table } from "./widgets.js";

const CONTAINERS_LISTED = 200;

function notices(node) {
  const { drain } = node;
  const silence = "It gets no new work. Its jobs may still be running, and their devices stay theirs until it reports again.";
  return [
    node.state === "offline" && callout("bad", "warning", "This node is not answering", silence),
    drain && callout("warn", "pause", `Drained by ${drain.by} at ${moment(drain.since)}`, drain.reason || "No reason was given."),
    node.warnings.map((warning) => callout("warn", "warning", "Warning", capital(warning))),
  ];
}

function figures(node) {
  const held = (label, total, free, words) =>
    figure(label, words(total - free), `of ${words(total)}`, { below: meter(total - free, total) });
  const ofKind = (kind) => {
    const devices = node.device_list.filter((device) => device.kind === kind && !device.divided);
    const owners = devices.flatMap((device) => device.owners).filter((owner) => !owner.in_executor);
    return held(`${resourceName(kind)}s held`, devices.length, devices.length - sum(owners, ({ share }) => share), rounded);
  };
  return h(
    "div.figures",
    Object.keys(node.devices).sort().reverse().map(ofKind),
    held("CPUs held", node.cpu, node.free_cpu, rounded),
    held("Memory reserved", node.memory_bytes, node.free_memory_bytes, size),
    Object.entries(node.resources).map(([name, { total, free }]) => held(name, total, free, number)),
  );
}

function containersCard({ container_list: containers }) {
  const columns = [
    { title: "Job", cell: ({ job }) => jobLink(job) },
    { title: "Task", cell: (held) => (held.is_executor ? `executor ${held.index}` : [held.index, held.in_executor && " (in an executor)"]) },
    { title: "User", cell: ({ user }) => user },
    { title: "CPUs", class: "right", cell: ({ cpu }) => number(cpu) },
    { title: "Memory", class: "right", cell: ({ memory_bytes: memory }) => (memory ? size(memory) : dash) },
  ];
  const listed = containers.slice(0, CONTAINERS_LISTED);
  return card(
    "Running here",
    { tools: listed.length < containers.length && h("span.muted", `${listed.length} of ${number(containers.length)}`) },
    listed.length > 0 ? table("Containers", columns, listed, ({ container }) => ({ key: container })) : h("p.note", "Nothing."),
  );
}

function incidentsCard(node) {
  const line = ({ kind, at, text }, place) =>
    kind === "recovery"
      ? eventLine(place, "busy", "again", "Recovered after a restart", at, capital(text))
      : eventLine(place, "warn", "lock", "Repaired device rules", at, capital(text));
  const totals = `${number(node.recoveries)} ${node.recoveries === 1 ? "recovery" : "recoveries"}, ${count(node.rule_repairs, "repair")}`;
  return card(
    "Recoveries and rule repairs",
    { tools: node.incidents.length > 0 && h("span.muted.small", totals) },
    node.incidents.length > 0
      ? eventList("Incidents", node.incidents.map(line).reverse())
      : h("p.note", "It has not restarted under running jobs, and no job's device rules have needed repair."),
  );
}

function details(node) {
  const pair = ([key, value]) => h("div.mono", `${key}=${value}`);
  const attributes = Object.entries({ ...node.attributes, ...node.labels });
  return facts([
    ["Isolation", node.isolation === "off" ? h("span.badge.warn", "Off: jobs can open any device") : node.isolation],
    ["Reserved for", node.reserved_for.length > 0 && node.reserved_for.map((job) => [jobLink(job), " "])],
    ["Container images", node.runs_images ? "Yes" : ["No", node.why_no_images && `: ${node.why_no_images}`], "wide"],
    ["Attributes and labels", attributes.length > 0 && attributes.map(pair), "wide"],
  ]);
}

function noSuchNode(name) {
  return empty("search", `There is no node ${name}`, h("a.button", { href: mapAddress() }, "Go to the map"));
}

export function nodeView({ name, signal, status }) {
  // In an address these would mean another route.
  if (name === "." || name === "..") return { title: () => "No such node", render: () => noSuchNode(name) };
  const path = `nodes/${encodeURIComponent(name)}`;
  const watched = watch(signal, (signal) => get(path, { signal }));
  const chart = usageChart();

  /** Without a device, these are for the whole node. */
  async function drain(device) {
    const fields = await ask({
      title: `Drain ${device ?? name}?`,
      content: [h("p", "It gets no new work. What runs there goes on."), h("label.field", "Reason", h("input", { name: "reason", maxlength: 200 }))],
      confirm: "Drain",
      dismiss: "Leave it",
    });
    if (fields) await report(post(`${path}/drain`, { device, reason: fields.reason }), `${device ?? name} gets no new work.`);
    watched.refresh();
  }

  async function resume(device) {
    await report(post(`${path}/resume`, { device }), `${device ?? name} is resumed.`);
    watched.refresh();
  }

  function render() {
    if (watched.error?.status === 404) return noSuchNode(name);
    const node = watched.data;
    if (!node) return placeholder(watched);
    const orders = status.data?.admin && { drain, resume };
    return [
      heading({
        parent: ["Map", mapAddress()],
        title: node.name,
        beside: [badge(node.state), h("span.muted.clip", modelsOf({ devices: node.device_list }))],
        actions: orders && (node.drain ? button("Resume node", () => resume()) : button("Drain node", () => drain())),
      }),
      notices(node),
      figures(node),
      devicesCard(node, orders),
      leftOutCard(node),
      h(
        "div.columns",
        h("div", chart.render(node.usage, node.device_list.length > 0), linksCard(node), incidentsCard(node)),
        h("div", containersCard(node), card("Details", {}, details(node))),
      ),
    ];
  }

  return { title: () => name, render };
}

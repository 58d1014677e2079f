// A node's devices, and the links between them.

import { h } from "./dom.js";
import { capital, resourceName, size, sum } from "./format.js";
import { conditionOf } from "./map-model.js";
import { imageName, ownerLine, shareBar } from "./map-nodes.js";
import { byJob } from "./owners.js";
import { badge, button, card, dash, meter, table } from "./widgets.js";

const MIB = 2 ** 20;

/** In the terms of the map, where a device has no reason that is really its node's. */
function prepare(device) {
  const owners = byJob(device.owners.filter((owner) => !owner.in_executor));
  const reason = device.reason_from_node ? null : device.reason;
  const prepared = { ...device, owners, reason, drained: device.drain !== null, image_name: device.attributes.image_name };
  return { ...prepared, held: sum(owners, ({ share }) => share), condition: conditionOf(prepared) };
}

function health({ condition, reason, drain, outside, let_go: letGo }) {
  const others = outside.map(({ program, pid }) => `${program ?? "process"} (${pid})`).join(", ");
  const remarks = [drain && condition === "drained" ? drain.reason : reason, others && `outside Berth: ${others}`];
  if (letGo) remarks.push("Berth has let go of it, so it can be reset");
  return [badge(condition), remarks.filter(Boolean).map((remark) => h("p.why", capital(remark)))];
}

function memory({ memory_used_mib: used, memory_mib: total }) {
  return [used, total].filter((amount) => amount !== null).map((amount) => size(amount * MIB)).join(" of ") || dash;
}

const LIMITS = { none: "None", warned: "Warned of", watched: "Watched", driver: "By the driver" };

function shareLimit({ whole_only: wholeOnly, memory_limit: limit, memory_limit_reason: reason }) {
  return wholeOnly ? h("span.muted", "Whole only") : h("span", { title: reason }, LIMITS[limit]);
}

export function leftOutCard({ left_out: devices }) {
  const columns = [
    { title: "Device", cell: ({ id }) => h("b.clip.id", { title: id }, id) },
    { title: "Model", cell: ({ model, kind }) => model ?? resourceName(kind) },
    { title: "Why", cell: ({ reason }) => capital(reason) },
  ];
  return devices.length > 0 && card("Devices left out", {}, table("Devices left out", columns, devices, ({ id }) => ({ key: id })));
}

/** `orders` has `drain(id)` and `resume(id)` for an admin. */
export function devicesCard(node, orders) {
  if (node.device_list.length === 0)
    return card("Devices", {}, h("p.note", "It has none. On the node, ", h("code", "berth-node discover"), " shows what its plugins find."));
  const devices = node.device_list.map(prepare);
  const reading = (title, key, cell) =>
    devices.some((device) => device[key] != null) && { title, cell: (device) => (device[key] == null ? dash : cell(device[key], device)) };
  const order = ({ id, drained, condition }) => [
    condition !== "healthy" && button("Resume", () => orders.resume(id), { class: "small", "aria-label": `Resume ${id}` }),
    !drained && button("Drain", () => orders.drain(id), { class: "small", "aria-label": `Drain ${id}` }),
  ];
  const columns = [
    { title: "Device", cell: ({ id, paths }) => h("b.clip.id", { title: [id, ...paths].join("\n") }, id) },
    { title: "Model", cell: ({ model, kind }) => h("span.clip.id", { title: model }, model ?? resourceName(kind)) },
    { title: "Health", cell: health },
    { title: "Share", cell: (device) => (device.divided ? h("span.muted", "In parts") : shareBar(device, "user", true)) },
    { title: "Owners", cell: ({ owners }) => (owners.length > 0 ? owners.map(ownerLine) : dash) },
    reading("Utilisation", "utilization", (load) => h("span.beside", meter(load, 100), `${Math.round(load)}%`)),
    reading("Memory", "memory_mib", (_, device) => memory(device)),
    devices.some((device) => device.memory_limit !== "none" || device.whole_only) && { title: "Share limit", cell: shareLimit },
    reading("Temperature", "temperature", (degrees) => `${Math.round(degrees)} °C`),
    reading("Power", "power_watts", (watts) => `${Math.round(watts)} W`),
    reading("Image", "image", (digest, device) => h("span.clip.id", { title: `SHA-256 ${digest}` }, imageName(device))),
    orders && { title: h("span.unseen", "Orders"), cell: (device) => h("div.beside.orders", order(device)) },
  ];
  return card("Devices", {}, h("div.device-list", table("Devices", columns, devices, ({ id }) => ({ key: id }))));
}

function closeness(link = "") {
  if (/^(SAME|NV\d+|XGMI)$/.test(link)) return "direct";
  return /^(PIX|PXB|PHB|NODE)$/.test(link) && "near";
}

export function linksCard({ links, device_list: devices }) {
  if (links.length === 0) return null;
  const between = new Map(links.flatMap(({ a, b, link }) => [[`${a} ${b}`, link], [`${b} ${a}`, link]]));
  const linked = new Set(links.flatMap(({ a, b }) => [a, b]));
  const ids = devices.map(({ id }) => id).filter((id) => linked.has(id));
  const name = (scope) => (id) => h("th", { scope, title: id }, id);
  const cell = (link) => h("td", { class: closeness(link) }, link);
  const row = (id) => h("tr", name("row")(id), ids.map((other) => cell(between.get(`${id} ${other}`))));
  return card(
    "Links",
    {},
    h("div.scroller.links", h("table", { "aria-label": "Links" }, h("thead", h("tr", h("th"), ids.map(name("col")))), h("tbody", ids.map(row)))),
    h("p.note.small", "From best to worst: SAME (one card), NVLink and XGMI, PIX, PXB and PHB (PCIe), NODE (one NUMA node), SYS."),
  );
}

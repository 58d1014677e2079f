// A node on the map, in three sizes. `colouring` is "user", "job" or "load".

import { h } from "./dom.js";
import { capital, count, number, percent, resourceName, rounded, sum } from "./format.js";
import { icon } from "./icons.js";
import { lookOfJob, lookOfUser } from "./owners.js";
import { nodeAddress } from "./routes.js";
import { badge, jobLink, meter } from "./widgets.js";

const OWNERS_LISTED = 2;
const SMALLEST_MARKED_SHARE = 0.2;

export const loadColour = (utilization) => `var(--load-${Math.min(4, Math.floor(utilization / 20))})`;

const lookOf = (owner, colouring) => (colouring === "job" ? lookOfJob(owner.job) : lookOfUser(owner.user));

/** The coloured parts of a device: `{share, colour, mark, ink}`. */
function partsOf(device, colouring) {
  if (colouring !== "load") return device.owners.map((owner) => ({ share: owner.share, ...lookOf(owner, colouring) }));
  const load = device.utilization;
  const ink = load < 60 ? "var(--text)" : "var(--surface)";
  return load == null ? [] : [{ share: 1, colour: loadColour(load), mark: String(load), ink }];
}

export function swatch({ colour, mark }) {
  return h("span.swatch", { vars: { colour }, "aria-hidden": true }, mark);
}

/** `withWord`: if it has no coloured part, it says why. */
export function shareBar(device, colouring, withWord) {
  const word = device.condition !== "healthy" ? capital(device.condition) : device.held > 0 ? "No reading" : device.free > 0 && "Free";
  const otherwise = withWord && h("span.word", word);
  const parts = partsOf(device, colouring).map(({ share, colour, mark, ink }) =>
    h("span.part", { vars: { colour, ink, share: percent(share, 1) } }, share >= SMALLEST_MARKED_SHARE && mark),
  );
  return h("span.shares", { class: device.condition, "aria-hidden": parts.length > 0 }, parts.length > 0 ? parts : otherwise);
}

export function ownerLine(owner) {
  const share = owner.share < 1 && h("span.share", `${rounded(100 * owner.share)}%`);
  return h("span.owner", { key: owner.job }, h("span.clip", owner.user), " ", jobLink(owner.job), " ", share);
}

export const imageName = (device) => device.image_name || device.image?.slice(0, 12);

function tile(device, dimmed, colouring) {
  const unlisted = device.owners.length - OWNERS_LISTED;
  return h(
    "div.tile",
    { key: device.id, "data-device": device.id, class: `${device.condition} ${dimmed ? "dimmed" : ""}` },
    h("div.title", h("b.clip", device.id), device.condition !== "healthy" && icon("warning"), h("span.kind", resourceName(device.kind))),
    shareBar(device, colouring, true),
    h(
      "div.lines",
      device.owners.slice(0, unlisted > 0 ? OWNERS_LISTED - 1 : OWNERS_LISTED).map(ownerLine),
      unlisted > 0 && h("span.muted", `and ${count(unlisted + 1, "more job")}`),
      device.condition !== "healthy" && h("span.reason", device.reason ?? capital(device.condition)),
      device.image && h("span.image", icon("chip"), h("span.clip", imageName(device))),
    ),
    device.utilization != null && h("div.load", meter(device.utilization, 100), h("span", `${device.utilization}%`)),
  );
}

function cell(device, dimmed, colouring) {
  return h(
    "span.cell",
    { key: device.id, "data-device": device.id, class: `${device.kind === "gpu" ? "" : "round"} ${dimmed ? "dimmed" : ""}` },
    shareBar(device, colouring),
    device.utilization != null && meter(device.utilization, 100),
    device.image && h("span.image.clip", imageName(device)),
  );
}

/** One element, since there may be ten thousand. */
function dot(device, dimmed, colouring) {
  let edge = 0;
  const stops = partsOf(device, colouring).map(({ share, colour }) => `${colour} 0 ${percent((edge += share), 1)}`);
  return h("i.dot", {
    "data-device": device.id,
    class: `${device.condition} ${device.kind === "gpu" ? "" : "round"} ${dimmed ? "dimmed" : ""}`,
    vars: stops.length > 0 ? { fill: `linear-gradient(90deg, ${stops}, transparent 0)` } : null,
  });
}

/** Such as "8 × H100 · 2 × Alveo". */
export function modelsOf(node) {
  const models = new Map();
  for (const { model, kind, stand_in: standIn } of node.devices) {
    const name = (model || resourceName(kind)) + (standIn && !/stand-in/i.test(model) ? " (stand-in)" : "");
    models.set(name, (models.get(name) ?? 0) + 1);
  }
  return [...models].map(([name, total]) => `${total} × ${name}`).join(" · ") || "No devices";
}

/** What a screen reader says in place of the picture. */
function spoken(node) {
  const users = new Set(node.devices.flatMap((device) => device.owners.map((owner) => owner.user)));
  const troubled = node.devices.filter((device) => device.condition !== "healthy").length;
  return [
    `${node.name}, ${node.state}`,
    `${rounded(sum(node.devices, (device) => device.held))} of ${count(node.devices.length, "device")} held`,
    ...users,
    ...(troubled > 0 ? [`${troubled} out of service`] : []),
  ].join(", ");
}

const warnings = (node) => node.warnings > 0 && h("span.badge.warn", icon("warning"), count(node.warnings, "warning"));

function large(node, devices) {
  const cpu = node.cpu - node.free_cpu;
  return h(
    "section.node",
    { key: node.name, "data-node": node.name, class: node.state, "aria-label": node.name },
    h(
      "header",
      h("h2", h("a", { href: nodeAddress(node.name), "data-item": true }, node.name)),
      badge(node.state),
      warnings(node),
      h("span.models.clip", modelsOf(node)),
      h("span.cpu", `CPU ${rounded(cpu)} / ${number(node.cpu)}`, meter(cpu, node.cpu)),
    ),
    h("div.devices", devices),
  );
}

/** All of a smaller node is one link, and only one of them is a stop for the Tab key. */
function asLink(node, isStop, ...content) {
  const props = { key: node.name, href: nodeAddress(node.name), "data-node": node.name, "data-item": true };
  return h("a.node", { ...props, class: node.state, tabindex: isStop ? 0 : -1, "aria-label": spoken(node) }, content);
}

function medium(node, devices, isStop) {
  const state = node.state === "online" ? warnings(node) : badge(node.state);
  return asLink(node, isStop, h("header", h("b.clip", node.name), state), h("span.models.clip", modelsOf(node)), h("span.devices", devices));
}

function small(node, devices, isStop) {
  const sign = node.state === "offline" ? "× " : node.troubled ? "! " : "";
  return asLink(node, isStop, h("span.name.clip", sign + node.name), h("span.devices", devices));
}

/** `upTo`: the devices, or nodes without any, for which a size is chosen. `page`: the nodes drawn at first. */
export const SIZES = {
  large: { upTo: 64, page: 60, node: large, device: tile },
  medium: { upTo: 640, page: 300, node: medium, device: cell },
  small: { upTo: Infinity, page: 5000, node: small, device: dot },
};

const drawn = new WeakMap();

/** Gives the same description again while nothing about it changes. */
export function drawNode({ node, dimmed }, size, colouring, isStop) {
  const inputs = `${size} ${colouring} ${isStop} ${dimmed}`;
  if (drawn.get(node)?.inputs !== inputs) {
    const devices = node.devices.map((device, index) => SIZES[size].device(device, dimmed[index], colouring));
    drawn.set(node, { inputs, description: SIZES[size].node(node, devices, isStop) });
  }
  return drawn.get(node).description;
}

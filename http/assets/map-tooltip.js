// The details of the device under the pointer, or of the node that has the keyboard's focus.

import { h, patch } from "./dom.js";
import { capital, count, rounded } from "./format.js";
import { imageName, modelsOf, swatch } from "./map-nodes.js";
import { lookOfUser } from "./owners.js";
import { badge } from "./widgets.js";

const GAP = 8;
const MOST_LINES = 16;

const box = document.getElementById("tooltip");

const ownerText = ({ user, job, share, executor }) =>
  `${user} #${job}${share < 1 ? ` (${rounded(100 * share)}%)` : ""}${executor ? ", executor" : ""}`;

function aboutDevice(node, device) {
  return [
    h("header", h("b.clip", `${node.name} / ${device.id}`), badge(node.state === "offline" ? node.state : device.condition)),
    h("p.muted", modelsOf({ devices: [device] }).replace("1 × ", "")),
    device.reason && h("p", capital(device.reason)),
    device.owners.slice(0, MOST_LINES).map((owner) => h("p.clip", swatch(lookOfUser(owner.user)), " ", ownerText(owner))),
    device.free > 0 && h("p", device.held > 0 ? `${rounded(100 * device.free)}% free` : "Free"),
    device.utilization != null && h("p", `Utilisation ${device.utilization}%`),
    device.image && h("p", `Image ${imageName(device)}`),
  ];
}

function aboutNode(node) {
  const line = (device) => {
    const words = [
      device.condition !== "healthy" && device.condition,
      device.owners.map(ownerText).join(", ") || (device.free > 0 && "free"),
      device.utilization != null && `${device.utilization}% busy`,
      imageName(device),
    ];
    return h("p.row", h("b.clip", device.id), h("span.clip", words.filter(Boolean).join(" · ")));
  };
  return [
    h("header", h("b.clip", node.name), badge(node.state)),
    h("p.muted", modelsOf(node), node.warnings > 0 && ` · ${count(node.warnings, "warning")}`),
    node.devices.slice(0, MOST_LINES).map(line),
    node.devices.length > MOST_LINES && h("p.muted", `and ${node.devices.length - MOST_LINES} more`),
  ];
}

function placeBeside(anchor) {
  const { left, top, bottom } = anchor.getBoundingClientRect();
  const fitsBelow = bottom + GAP + box.offsetHeight < innerHeight;
  box.style.left = `${Math.max(GAP, Math.min(left, document.body.clientWidth - box.offsetWidth - GAP))}px`;
  box.style.top = `${fitsBelow ? bottom + GAP : Math.max(GAP, top - GAP - box.offsetHeight)}px`;
}

/** `nodeNamed` looks a node up in the current model. `update()` follows a change of that. */
export function mapTooltip(signal, nodeNamed) {
  let anchor = null;

  function update() {
    const node = anchor?.isConnected && nodeNamed(anchor.closest("[data-node]").dataset.node);
    box.hidden = !node;
    if (!node) return;
    const device = node.devices.find(({ id }) => id === anchor.dataset.device);
    patch(box, device ? aboutDevice(node, device) : aboutNode(node));
    placeBeside(anchor);
  }

  function point(element) {
    if (element === anchor) return;
    anchor = element;
    update();
  }

  const listen = (type, listener) => document.addEventListener(type, listener, { signal });
  listen("pointermove", ({ target }) => point(target.closest?.("[data-device], a.node") ?? null));
  listen("focusin", ({ target }) => point(target.matches("a.node:focus-visible") ? target : null));
  listen("keydown", ({ key }) => key === "Escape" && point(null));
  listen("scroll", () => (anchor === document.activeElement ? update() : point(null)));
  signal.addEventListener("abort", () => point(null));
  return { update };
}

// The opening view: every node and device.

import { getMap } from "./api.js";
import { h } from "./dom.js";
import { count, number, resourceName, rounded, sum } from "./format.js";
import { redraw, watch } from "./live.js";
import { applyFilter, buildModel } from "./map-model.js";
import { drawNode, loadColour, SIZES, swatch } from "./map-nodes.js";
import { mapTooltip } from "./map-tooltip.js";
import { lookOfJob, lookOfUser } from "./owners.js";
import { jobsAddress, mapAddress, rewriteAddress } from "./routes.js";
import { button, choice, empty, figure, meter, placeholder, searchBox, select } from "./widgets.js";

const OWNERS_IN_LEGEND = 12;
const NO_FILTER = { filter: "", show: "", user: "", job: "" };
const COLOURINGS = [["", "Colour by owner"], ["job", "Colour by job"], ["load", "Colour by utilisation"]];
const SIZE_NAMES = [["", "Automatic size"], ["large", "Large"], ["medium", "Medium"], ["small", "Small"]];

/** Kept between visits, so that the map is there at once. */
let model = null;

async function loadModel(signal) {
  const map = await getMap(signal);
  if (map !== model?.map) model = buildModel(map, model);
  return model;
}

function kindFigure([kind, { total, held, free, busy, measured }]) {
  const load = measured > 0 && ` · ${Math.round(busy / measured)}% utilised`;
  return figure(`${resourceName(kind)}s held`, rounded(held), `of ${number(total)}`, {
    below: [meter(held, total), `${rounded(free)} free`, load],
  });
}

function figures(status) {
  const { nodes, kinds, troubledDevices } = model;
  const online = nodes.filter((node) => node.state !== "offline").length;
  const troubledNodes = nodes.filter((node) => node.troubled).length;
  const troubles = troubledNodes + troubledDevices;
  const where = [troubledNodes && count(troubledNodes, "node"), troubledDevices && count(troubledDevices, "device")].filter(Boolean);
  const cpu = sum(nodes, (node) => node.cpu);
  const freeCpu = sum(nodes, (node) => node.free_cpu);
  return h(
    "div.figures",
    figure("Nodes online", number(online), `of ${number(nodes.length)}`, {
      below: [meter(online, nodes.length), `${rounded(cpu - freeCpu)} of ${number(cpu)} CPUs held`],
    }),
    [...kinds].sort((one, other) => other[1].total - one[1].total).map(kindFigure),
    figure("Jobs", number(status?.jobs_running ?? 0), "running", {
      below: `${number(status?.jobs_pending ?? 0)} pending`,
      href: jobsAddress({ state: "active" }),
    }),
    figure("Problems", number(troubles), "", {
      below: where.join(" and ") || "Everything is in service",
      href: troubles > 0 ? mapAddress({ show: "problems" }) : null,
      tone: troubles > 0 ? "warn" : null,
    }),
  );
}

function ownerLegend(settings, change) {
  const field = settings.colour === "job" ? "job" : "user";
  const owners = field === "job" ? model.jobs : model.users;
  const entry = ([owner, held]) => {
    const chosen = settings[field] === String(owner);
    const onclick = () => change({ user: "", job: "", [field]: chosen ? "" : String(owner) });
    return h(
      "button.chip",
      { key: owner, type: "button", "aria-pressed": chosen, title: "Show only these devices", onclick },
      swatch(field === "job" ? lookOfJob(owner) : lookOfUser(owner)),
      h("span.clip", field === "job" ? `Job ${owner}` : owner),
      h("span.muted", rounded(held)),
    );
  };
  // The largest holders, in an order that does not shift under the pointer.
  const listed = owners.slice(0, OWNERS_IN_LEGEND).sort(([one], [other]) => (one < other ? -1 : 1));
  return [
    listed.map(entry),
    owners.length > listed.length && h("span.muted", `and ${number(owners.length - listed.length)} more`),
    owners.length === 0 && h("span.muted", "No job holds a device. Try ", h("code", "berth run --gpu 1 -- sleep 60")),
  ];
}

function legend(settings, size, change) {
  const key = (classes, text, fill) => h("span.key", h("i.dot", { class: classes, vars: { fill } }), text);
  const loadKey = (from) => key("", `${from}–${from + 20}%`, `linear-gradient(${loadColour(from)} 0 0)`);
  const byLoad = settings.colour === "load";
  return h(
    "div.legend",
    { role: "group", "aria-label": "Legend" },
    h("div", byLoad ? [0, 20, 40, 60, 80].map(loadKey) : ownerLegend(settings, change)),
    h(
      "div.shapes",
      key("", byLoad ? "No reading" : "Free"),
      !byLoad && key("", "Part held", "linear-gradient(90deg, var(--muted) 50%, transparent 0)"),
      key("drained", "Drained or withheld"),
      key("unhealthy", "Unhealthy"),
      size !== "large" && key("round", "FPGA or other"),
      size !== "small" && h("span.key", meter(2, 3), "Utilisation"),
    ),
  );
}

function noNodes() {
  return empty(
    "map",
    "No node has joined yet",
    h("p", "Start a node manager on each machine, and it appears here. To try Berth on one machine with stand-in GPUs:"),
    h("pre.command", "berth up --demo-gpus 4"),
  );
}

function sizeFor(found) {
  const devices = sum(found, ({ node }) => Math.max(node.devices.length, 4));
  return Object.keys(SIZES).find((size) => devices <= SIZES[size].upTo);
}

export function mapView({ query, signal, status }) {
  const settings = { ...NO_FILTER, colour: "", size: "", ...query };
  const watched = watch(signal, loadModel);
  const tooltip = mapTooltip(signal, (name) => model.nodes.find((node) => node.name === name));
  let pages = 1;
  let tabStop = null;
  let drawn = {};

  function change(changes) {
    Object.assign(settings, changes);
    rewriteAddress(mapAddress(settings));
    redraw();
  }

  function moveTabStop({ target }) {
    if (!target.matches("a.node")) return;
    tabStop = target.dataset.node;
    redraw();
  }

  function showMore() {
    pages += 1;
    redraw();
  }

  function nodes() {
    const found = applyFilter(model.nodes, settings);
    const size = Object.hasOwn(SIZES, settings.size) ? settings.size : sizeFor(found);
    const shown = found.slice(0, pages * SIZES[size].page);
    const stop = shown.find(({ node }) => node.name === tabStop) ?? shown[0];
    const filtered = Object.keys(NO_FILTER).some((key) => settings[key]);
    const clear = button("Clear the filter", () => change(NO_FILTER), { class: "small" });
    return [
      legend(settings, size, change),
      filtered && found.length > 0 &&
        h("p.matches", { role: "status" }, `${number(found.length)} of ${count(model.nodes.length, "node")}`, clear),
      found.length === 0 && empty("search", "No node matches", h("p", "Names, models, users, images and #JOB can be searched."), clear),
      h("div.map", { class: size }, shown.map((entry) => drawNode(entry, size, settings.colour || "user", entry === stop))),
      shown.length < found.length && h("p.pager", button(`Show more of the other ${number(found.length - shown.length)}`, showMore)),
    ];
  }

  function render() {
    if (!model) return placeholder(watched);
    if (model.nodes.length === 0) return noNodes();
    const inputs = JSON.stringify([settings, pages, tabStop]);
    if (drawn.model !== model || drawn.inputs !== inputs) drawn = { model, inputs, nodes: h("div", nodes()) };
    queueMicrotask(tooltip.update);
    return [
      h("h1.unseen", "Map of the cluster"),
      figures(status.data),
      h(
        "div.toolbar",
        searchBox("Filter by node, model, user, image or #job", settings.filter, (filter) => change({ filter })),
        choice("Show", { "": "All", free: "Free", used: "Held", problems: "Problems" }, settings.show, (show) => change({ show })),
        h("span.gap"),
        select("Colour", COLOURINGS, settings.colour, (colour) => change({ colour, user: "", job: "" })),
        select("Size", SIZE_NAMES, settings.size, (size) => change({ size })),
      ),
      drawn.nodes,
    ];
  }

  document.addEventListener("focusin", moveTabStop, { signal });
  return { title: () => "Map", render };
}

// What the map's data adds up to, and which of it a filter leaves.

import { sum } from "./format.js";
import { byJob, lookOfUser } from "./owners.js";

const NEARLY_WHOLE = 0.99995;
const BY_NAME = new Intl.Collator("en", { numeric: true });

/** "healthy", or why the device takes no work. */
export function conditionOf(device) {
  if (!device.healthy) return "unhealthy";
  if (device.drained) return "drained";
  return device.reason ? "withheld" : "healthy";
}

function prepareDevice(device, node) {
  const owners = byJob(device.owners);
  const held = sum(owners, (owner) => owner.share);
  const condition = conditionOf(device);
  const open = node.state === "online" && condition === "healthy";
  const words = [node.name, node.state, device.id, device.kind, device.model, device.image_name];
  if (condition !== "healthy") words.push(condition);
  for (const owner of owners) words.push(owner.user, `#${owner.job} `);
  const free = open && held < NEARLY_WHOLE ? 1 - held : 0;
  return { ...device, owners, held, condition, free, text: words.join(" ").toLowerCase() };
}

function prepareNode(node, signature) {
  const devices = node.devices.map((device) => prepareDevice(device, node));
  const troubled = node.state !== "online" || node.warnings > 0;
  return { ...node, devices, troubled, signature, text: `${node.name} ${node.state}`.toLowerCase() };
}

function add(totals, key, amount) {
  totals.set(key, (totals.get(key) ?? 0) + amount);
}

const largestFirst = (totals) => [...totals].sort((one, other) => other[1] - one[1]);

/** A node that has not changed since the `previous` model is the very same object. */
export function buildModel(map, previous) {
  const known = new Map(previous?.nodes.map((node) => [node.name, node]));
  const nodes = map.nodes.map((node) => {
    const signature = JSON.stringify(node);
    const before = known.get(node.name);
    return before?.signature === signature ? before : prepareNode(node, signature);
  });
  nodes.sort((one, other) => BY_NAME.compare(one.name, other.name));

  const [kinds, users, jobs] = [new Map(), new Map(), new Map()];
  let troubledDevices = 0;
  for (const device of nodes.flatMap((node) => node.devices)) {
    if (!kinds.has(device.kind)) kinds.set(device.kind, { total: 0, held: 0, free: 0, busy: 0, measured: 0 });
    const kind = kinds.get(device.kind);
    kind.total += 1;
    kind.held += device.held;
    kind.free += device.free;
    kind.busy += device.utilization ?? 0;
    kind.measured += device.utilization == null ? 0 : 1;
    troubledDevices += device.condition === "healthy" ? 0 : 1;
    for (const owner of device.owners) {
      add(users, owner.user, owner.share);
      add(jobs, owner.job, owner.share);
    }
  }
  // Colours are given in the order of the names, so that they are the same in another tab.
  [...users.keys()].sort().forEach(lookOfUser);
  return { map, nodes, kinds, users: largestFirst(users), jobs: largestFirst(jobs), troubledDevices };
}

const SHOWS = {
  "": () => true,
  free: (device) => device.free > 0,
  used: (device) => device.held > 0,
  // A node's own trouble marks all its devices, unless that would hide which of them have theirs.
  problems: (device, node) =>
    device.condition !== "healthy" || (node.troubled && node.devices.every(({ condition }) => condition === "healthy")),
};

/** The nodes that have a match, each with the devices that are none: `{node, dimmed}`. */
export function applyFilter(nodes, { filter, show, user, job }) {
  // A job's number matches only as a whole.
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean).map((word) => word.replace(/^#\d+$/, "$& "));
  const hasWords = (thing) => words.every((word) => thing.text.includes(word));
  const isChosen = (owner) => (!user || owner.user === user) && (!job || String(owner.job) === job);
  const shows = Object.hasOwn(SHOWS, show) ? SHOWS[show] : SHOWS[""];
  const found = [];
  for (const node of nodes) {
    const dimmed = node.devices.map(
      (device) => !(hasWords(device) && shows(device, node) && (!(user || job) || device.owners.some(isChosen))),
    );
    const bare = dimmed.length === 0 && !user && !job && (!show || (show === "problems" && node.troubled));
    if (dimmed.includes(false) || (bare && hasWords(node))) found.push({ node, dimmed });
  }
  return found;
}

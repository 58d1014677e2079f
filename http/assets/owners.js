// A colour and a short mark for each user. The mark tells apart what colour alone would not.

import { inTab } from "./storage.js";

const COLOURS = 10;

const looks = new Map();
const marks = new Set();

function freeMark(user) {
  const [first = "?", ...rest] = [...user.replace(/[^\p{L}\p{N}]/gu, "")];
  const initial = first.toUpperCase();
  let mark = [...rest, ""].map((letter) => initial + letter).find((made) => !marks.has(made));
  for (let serial = 2; !mark || marks.has(mark); serial += 1) mark = initial + serial;
  return mark;
}

function addUser(user) {
  looks.set(user, { colour: `var(--owner-${looks.size % COLOURS})`, mark: freeMark(user) });
  marks.add(looks.get(user).mark);
}

JSON.parse(inTab.get("owners") ?? "[]").forEach(addUser);

/** It stays the same while the tab is open. */
export function lookOfUser(user) {
  if (!looks.has(user)) {
    addUser(user);
    inTab.set("owners", JSON.stringify([...looks.keys()]));
  }
  return looks.get(user);
}

export function lookOfJob(job) {
  return { colour: `var(--owner-${job % COLOURS})`, mark: String(job).slice(-3) };
}

/** One entry for each job, the largest share first. */
export function byJob(owners = []) {
  if (owners.length < 2) return owners;
  const jobs = new Map();
  for (const owner of owners)
    jobs.set(owner.job, { ...owner, share: owner.share + (jobs.get(owner.job)?.share ?? 0) });
  return [...jobs.values()].sort((one, other) => other.share - one.share || one.job - other.job);
}

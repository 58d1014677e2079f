// A colour and a short mark for each user. The mark tells apart what colour alone would not.

const COLOURS = 10;

const looks = new Map();
const marks = new Set();
const usersOfColour = new Array(COLOURS).fill(0);

function freeMark(user) {
  const [first = "?", ...rest] = [...user.replace(/[^\p{L}\p{N}]/gu, "")];
  const initial = first.toUpperCase();
  let mark = [...rest, ""].map((letter) => initial + letter).find((made) => !marks.has(made));
  for (let serial = 2; !mark || marks.has(mark); serial += 1) mark = initial + serial;
  return mark;
}

/** It stays the same while the page is open. */
export function lookOfUser(user) {
  if (!looks.has(user)) {
    const slot = usersOfColour.indexOf(Math.min(...usersOfColour));
    usersOfColour[slot] += 1;
    looks.set(user, { colour: `var(--owner-${slot})`, mark: freeMark(user) });
    marks.add(looks.get(user).mark);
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

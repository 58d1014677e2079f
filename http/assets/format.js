// Numbers, times and commands as people read them.

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 4 });
const ROUNDED = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

export const number = (value) => NUMBER.format(value);
export const rounded = (value) => ROUNDED.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole > 0 ? Math.min(100, (100 * part) / whole).toFixed(2) : 0}%`;
export const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);

/** A first word such as gpu3 or node-1 is a name, and stays as it is. */
export const capital = (text) => text.replace(/^[a-z](?=[a-z]*(?:[ ,:;]|$))/, (letter) => letter.toUpperCase());

/** The reason of a job, a task or an event, or nothing if it only repeats the exit code. */
export const beyondExitCode = ({ reason, end }) => (end?.plain ? "" : reason);

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZE_UNITS.length - 1);
  return `${rounded(bytes / 1024 ** power)} ${SIZE_UNITS[power]}`;
}

export function duration(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (seconds < 1) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (minutes < 1) return `${seconds}s`;
  if (hours < 1) return `${minutes}m ${seconds % 60}s`;
  return days < 1 ? `${hours}h ${minutes % 60}m` : `${days}d ${hours % 24}h`;
}

/** From one time to another or, with none, until now. */
export function elapsed(from, until) {
  return duration((until ? Date.parse(until) : Date.now()) - Date.parse(from));
}

/** The local time, with the day unless that is today. */
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return today ? CLOCK.format(date) : `${DAY.format(date)}, ${CLOCK.format(date)}`;
}

export function resourceName(kind) {
  return /^([a-z]pu|fpga)$/.test(kind) ? kind.toUpperCase() : kind;
}

/** One task's needs, such as "0.5 GPU · 2 CPU · 4 GiB". */
export function needs({ devices, cpu, memory_bytes: memory, resources = {} }) {
  return [
    ...Object.entries({ ...devices, cpu })
      .filter(([, amount]) => amount > 0)
      .map(([kind, amount]) => `${number(amount)} ${resourceName(kind)}`),
    ...(memory ? [size(memory)] : []),
    ...Object.entries(resources).map(([name, amount]) => `${amount} ${name}`),
  ].join(" · ");
}

/** As it would be typed into a shell. */
export function commandLine(words) {
  const quote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return words.map(quote).join(" ");
}

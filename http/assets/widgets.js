// The parts that several views have.

import { h } from "./dom.js";
import { capital, moment, number, percent } from "./format.js";
import { icon } from "./icons.js";
import { jobAddress, nodeAddress } from "./routes.js";

/** Each state of a job, task, node or device has a tone, a shape and its word. */
const STATES = {
  pending: ["warn", "clock"],
  held: ["warn", "pause"],
  retrying: ["warn", "again"],
  running: ["busy", "play"],
  succeeded: ["good", "check"],
  failed: ["bad", "cross"],
  cancelled: ["calm", "stop"],
  lost: ["bad", "warning"],
  online: ["good", "check"],
  starting: ["busy", "clock"],
  draining: ["warn", "pause"],
  drained: ["warn", "pause"],
  closed: ["bad", "warning"],
  offline: ["bad", "cross"],
  healthy: ["good", "check"],
  withheld: ["warn", "lock"],
  unhealthy: ["bad", "warning"],
};

export const toneOf = (state) => STATES[state]?.[0] ?? "calm";
export const symbolOf = (state) => STATES[state]?.[1] ?? "info";
export const stateOf = (job) => (job.held && job.state === "pending" ? "held" : job.state);

export function badge(state) {
  return h("span.badge", { class: toneOf(state) }, icon(symbolOf(state)), capital(state));
}

/** A bar of a job's tasks by state, with how many have ended or, `inFull`, how many are in each. */
export function taskProgress(counts, inFull = false) {
  const states = ["succeeded", "failed", "lost", "cancelled", "running", "pending"].filter((state) => counts[state] > 0);
  const words = states.map((state) => `${number(counts[state])} ${state}`).join(", ");
  const part = (state) => state !== "pending" && h("span", { class: toneOf(state), vars: { share: percent(counts[state], counts.total) } });
  const ended = `${number(counts.total - counts.pending - counts.running)} / ${number(counts.total)}`;
  return h("span.beside.muted", { title: words }, h("span.stack", states.map(part)), inFull ? words : ended);
}

export function eventLine(key, tone, symbol, words, at, detail) {
  return h("li", { key, class: tone }, icon(symbol), h("span", words), time(at), detail && h("span.detail", detail));
}

export const eventList = (label, lines) => h("ol.events", { "aria-label": label, tabindex: 0 }, lines);

export const jobLink = (id, text = `#${id}`) => h("a", { href: jobAddress(id) }, text);
export const nodeLink = (name) => h("a", { href: nodeAddress(name) }, name);
export const dash = h("span.muted", "–");

export function time(at) {
  return at ? h("time", { datetime: at, title: at }, moment(at)) : dash;
}

export function button(label, onclick, props = {}) {
  return h("button.button", { type: "button", onclick, ...props }, label);
}

/** `parent` is the text and the address of the view above. */
export function heading({ parent, title, beside, actions }) {
  return h(
    "div.heading",
    parent && h("a.parent", { href: parent[1] }, parent[0]),
    h("h1", title),
    beside,
    h("div.actions", actions),
  );
}

export function card(title, { tools }, ...content) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), tools), content);
}

export function callout(tone, symbol, title, ...content) {
  return h("div.callout", { class: tone }, icon(symbol), h("div", h("strong", title), h("p", content)));
}

export function empty(symbol, title, ...content) {
  return h("div.empty", icon(symbol), h("h2", title), content);
}

export function meter(part, whole) {
  return h("span.meter", { vars: { filled: percent(part, whole) } });
}

/** A headline figure. With `href` it is a link. */
export function figure(label, value, unit, { below, href, tone } = {}) {
  return h(
    href ? "a.figure" : "div.figure",
    { href, class: tone },
    h("span.label", label),
    h("span.value", h("b", value), " ", unit),
    h("span.below", below),
  );
}

/** Each is a name, a value and perhaps a class. Those with no value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", known.map(([name, value, look]) => h("div", { key: name, class: look }, h("dt", name), h("dd", value))));
}

/** A column is `{title, cell(row), class}`. A false one is left out. */
export function table(label, columns, rows, propsOf) {
  const shown = columns.filter(Boolean);
  const cells = (row) => shown.map((column) => h("td", { class: column.class }, column.cell(row)));
  return h(
    "div.scroller",
    h(
      "table",
      { "aria-label": label },
      h("thead", h("tr", shown.map((column) => h("th", { scope: "col", class: column.class }, column.title)))),
      h("tbody", rows.map((row) => h("tr", propsOf(row), cells(row)))),
    ),
  );
}

/** One of several `options`, which map values to their words. */
export function choice(name, options, chosen, choose) {
  const option = ([value, text]) =>
    h(
      "label",
      h("input", { type: "radio", name, value, checked: value === chosen, onchange: () => choose(value) }),
      h("span", text),
    );
  return h("div.choice", { role: "radiogroup", "aria-label": name }, Object.entries(options).map(option));
}

/** `options` are pairs of a value and its words. */
export function select(label, options, chosen, choose) {
  return h(
    "select",
    { "aria-label": label, value: String(chosen), onchange: (event) => choose(event.target.value) },
    options.map(([value, text]) => h("option", { key: value, value: String(value) }, text)),
  );
}

export function checkbox(label, checked, change) {
  const onchange = (event) => change(event.target.checked);
  return h("label.checkbox", h("input", { type: "checkbox", checked, onchange }), label);
}

export function searchBox(placeholder, value, change) {
  const oninput = (event) => change(event.target.value);
  const props = { id: "search", type: "search", "aria-label": placeholder, maxlength: 200, placeholder };
  return h(
    "label.search",
    icon("search"),
    h("input", { ...props, autocomplete: "off", spellcheck: "false", value, oninput }),
    h("kbd", { "aria-hidden": true }, "/"),
  );
}

/** What stands in for watched data that has not come. */
export function placeholder({ error }) {
  if (!error) return h("div.loading", { role: "status" }, "Loading…");
  if (error.passing)
    return empty("warning", "Waiting for the scheduler", h("p", `${capital(error.message)}. This page keeps trying.`));
  return empty("warning", "This cannot be shown", h("p", capital(error.message)));
}

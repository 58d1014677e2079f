// A node's use over time. The pointer and the arrow keys read single samples.

import { h } from "./dom.js";
import { moment } from "./format.js";
import { redraw } from "./live.js";
import { card } from "./widgets.js";

const WIDTH = 1000;
const SERIES = [["devices_held", "Devices held"], ["utilization", "Utilisation"], ["cpu_held", "CPUs held"]];
/** Samples come every ten seconds. A longer gap is a time when the node was silent. */
const GAP_MS = 35000;

/** The stretches that have a value throughout, as lists of points. */
function stretches(samples, key, xOf) {
  const found = [];
  samples.forEach((sample, place) => {
    if (sample[key] == null) return;
    const before = samples[place - 1];
    if (before?.[key] == null || Date.parse(sample.at) - Date.parse(before.at) > GAP_MS) found.push([]);
    found.at(-1).push([xOf(sample).toFixed(1), 100 - sample[key]]);
  });
  return found;
}

const line = (points) => `M${points.join("L")}h0`;
const area = (points) => `${line(points)}V100H${points[0][0]}z`;

export function usageChart() {
  /** The time of the sample that is being read, or null for the latest. */
  let readAt = null;

  function read(sample) {
    readAt = sample?.at ?? null;
    redraw();
  }

  function render(samples, hasDevices) {
    if (samples.length < 2)
      return card("Use over time", {}, h("p.note", "The scheduler takes a sample every ten seconds, and keeps an hour of them."));
    const [first, last] = [samples[0], samples.at(-1)].map(({ at }) => Date.parse(at));
    const xOf = ({ at }) => (WIDTH * (Date.parse(at) - first)) / Math.max(1, last - first);
    const shown = samples.find(({ at }) => at === readAt) ?? samples.at(-1);
    const series = SERIES.map(([key, name], place) => ({ key, name, look: `series-${place}`, parts: stretches(samples, key, xOf) }))
      .filter(({ key, parts }) => parts.length > 0 && (hasDevices || key === "cpu_held"));

    function onpointermove({ currentTarget, clientX }) {
      const { left, width } = currentTarget.getBoundingClientRect();
      const distance = (sample) => Math.abs(xOf(sample) - (WIDTH * (clientX - left)) / width);
      read(samples.reduce((best, sample) => (distance(sample) < distance(best) ? sample : best)));
    }

    function onkeydown(event) {
      const place = samples.indexOf(shown);
      const next = samples[{ ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: samples.length - 1 }[event.key]];
      if (!next) return;
      event.preventDefault();
      read(next);
    }

    const value = ({ key, name, look }) => h("span.key", { class: look }, name, h("b", shown[key] == null ? "–" : `${shown[key]}%`));
    const leave = () => read(null);
    const props = { viewBox: `0 0 ${WIDTH} 100`, preserveAspectRatio: "none", tabindex: 0, role: "img" };
    return card(
      "Use over time",
      { tools: h("div.reading", { "aria-live": readAt ? "polite" : "off" }, h("time", moment(shown.at)), series.map(value)) },
      h(
        "div.chart",
        h("div.scale", ["100%", "50%", "0%"].map((text) => h("span", text))),
        h(
          "svg",
          { ...props, "aria-label": "Use over time. The arrow keys read its samples.", onpointermove, onkeydown, onpointerleave: leave, onblur: leave },
          h("path.grid", { d: [0, 25, 50, 75, 100].map((y) => `M0 ${y}H${WIDTH}`).join("") }),
          h("path.area", { class: series[0].look, d: series[0].parts.map(area).join("") }),
          series.map(({ look, parts }) => h("path", { class: look, d: parts.map(line).join("") })),
          readAt && h("path.cursor", { d: `M${xOf(shown)} 0V100` }),
        ),
        h("div.axis", h("time", moment(first)), h("time", moment(last))),
      ),
    );
  }

  return { render };
}

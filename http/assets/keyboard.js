// Shortcuts, and the arrow keys among the elements that have `data-item`.

import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { jobsAddress, mapAddress, queuesAddress } from "./routes.js";
import { inBrowser } from "./storage.js";

const VI_KEYS = { h: "ArrowLeft", j: "ArrowDown", k: "ArrowUp", l: "ArrowRight" };

const HELP = [
  [["1", "2", "3"], "Map, jobs, queues"],
  [["/"], "Search or filter"],
  [["↓"], "From the search box to the results"],
  [["←", "↓", "↑", "→"], "Among nodes, jobs and a chart's samples"],
  [["h", "j", "k", "l"], "The same among nodes and jobs"],
  [["Home", "End"], "The first and the last"],
  [["Enter"], "Open"],
  [["u"], "Up to the map or the list"],
  [["t"], "Change the theme"],
  [["?"], "This list"],
];

let lettersOn = inBrowser.get("shortcuts") !== "off";

export function showKeys() {
  const onchange = (event) => {
    lettersOn = event.target.checked;
    inBrowser.set("shortcuts", lettersOn ? null : "off");
  };
  const row = ([keys, meaning]) => h("div", h("dt", keys.map((key) => h("kbd", key))), h("dd", meaning));
  ask({
    title: "Keyboard",
    content: [
      h("dl.keys", HELP.map(row)),
      h("label.checkbox", h("input", { type: "checkbox", checked: lettersOn, onchange }), "Use single-key shortcuts"),
    ],
  });
}

/** The item in the next row up or down that is nearest to straight ahead. */
function inNextRow(items, from, step) {
  const origin = items[from].getBoundingClientRect();
  let best = null;
  for (let index = from + step; items[index]; index += step) {
    const { top, left } = items[index].getBoundingClientRect();
    if (Math.abs(top - origin.top) < 4) continue;
    if (best && Math.abs(top - best.top) >= 4) break;
    const distance = Math.abs(left - origin.left);
    if (!best || distance < best.distance) best = { item: items[index], top, distance };
  }
  return best?.item;
}

function neighbour(key, items) {
  const from = items.indexOf(document.activeElement);
  if (from < 0) return items[0];
  if (key === "ArrowDown" || key === "ArrowUp") return inNextRow(items, from, key === "ArrowUp" ? -1 : 1);
  return items[{ ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: items.length - 1 }[key]];
}

function move(key) {
  neighbour(key, [...document.querySelectorAll("[data-item]")])?.focus();
}

export function listenToKeys(changeTheme) {
  const shortcuts = {
    1: () => location.assign(mapAddress()),
    2: () => location.assign(jobsAddress()),
    3: () => location.assign(queuesAddress()),
    "/": () => document.getElementById("search")?.focus(),
    u: () => document.querySelector("a.parent")?.click(),
    t: changeTheme,
    "?": showKeys,
  };

  function actionOf({ key, target }) {
    if (target.id === "search" && (key === "ArrowDown" || key === "Enter")) return () => move(key);
    if (target.matches("input:not([type=radio], [type=checkbox]), select")) return null;
    if (target.matches("[data-item]") && /^(Arrow.*|Home|End)$/.test(key)) return () => move(key);
    if (!lettersOn) return null;
    return VI_KEYS[key] ? () => move(VI_KEYS[key]) : shortcuts[key];
  }

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    const action = actionOf(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
}

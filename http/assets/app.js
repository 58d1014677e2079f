// The frame of the page, and the choice of a view.
//
// A view is a function of `{name, query, signal, status}` that returns `{title(), render()}`.
// `signal` aborts when the user leaves it, and `status` is the watched /status.

import { get, revoke } from "./api.js";
import { h, patch, plain } from "./dom.js";
import { moment, number } from "./format.js";
import { icon } from "./icons.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { listenToKeys, showKeys } from "./keyboard.js";
import { onRedraw, redraw, watch } from "./live.js";
import { mapView } from "./map.js";
import { nodeView } from "./node.js";
import { queuesView } from "./queues.js";
import { currentRoute, jobsAddress, mapAddress, queuesAddress, rewriteAddress } from "./routes.js";
import { restoreSession, session, signOut, startSession } from "./session.js";
import { signInView, tryToken } from "./sign-in.js";
import { inBrowser } from "./storage.js";
import { toast } from "./dialogs.js";
import { callout, empty } from "./widgets.js";

const NEXT_THEME = { system: "light", light: "dark", dark: "system" };
const root = document.documentElement;

let view;
let viewLife;
let viewCount = 0;
let sessionLife;
let status = null;
let lastHeard = null;
/** Where the user was in the view, to go back there once it has its data. */
let place = null;

const theme = () => (root.dataset.theme in NEXT_THEME ? root.dataset.theme : "system");

function changeTheme() {
  root.dataset.theme = NEXT_THEME[theme()];
  inBrowser.set("theme", root.dataset.theme);
  redraw();
}

function unknownView() {
  const back = h("p", h("a", { href: mapAddress() }, "Go to the map"));
  return { title: () => "No such page", render: () => empty("search", "There is no such page", back) };
}

function viewOf({ section, name }) {
  if (!session.token) return signInView;
  if (section === "jobs") return name ? jobView : jobsView;
  if (section === "queues") return queuesView;
  if (section === "nodes" && name) return nodeView;
  return section === "" || section === "nodes" ? mapView : unknownView;
}

function tool(symbol, label, onclick) {
  return h("button.tool", { type: "button", "aria-label": label, title: label, onclick }, icon(symbol));
}

function topBar() {
  const { section } = currentRoute();
  const { user, admin, jobs_pending: pending = 0, jobs_running: running = 0, version } = status.data ?? {};
  const tab = (symbol, text, href, current, total) =>
    h("a", { href, "aria-current": current ? "page" : null }, icon(symbol), text, total > 0 && h("span.count", number(total)));
  return h(
    "header.top",
    h("button.skip", { type: "button", onclick: () => document.querySelector("main").focus() }, "Skip to the content"),
    h("a.brand", { href: mapAddress(), title: version && `Berth ${version}` }, h("img", { src: "assets/logo.svg", alt: "" }), h("span", "Berth")),
    h(
      "nav",
      { "aria-label": "Sections" },
      tab("map", "Map", mapAddress(), section === "" || section === "nodes"),
      tab("jobs", "Jobs", jobsAddress(), section === "jobs", pending + running),
      tab("queues", "Queues", queuesAddress(), section === "queues"),
    ),
    h("span.pulse", { class: status.error ? "bad" : "good" }, status.error ? "Reconnecting" : "Live"),
    h("span.user", user, admin && h("span.tag", "admin")),
    tool(theme(), `Theme: ${theme()}`, changeTheme),
    tool("keys", "Keyboard shortcuts", showKeys),
    tool("leave", "Sign out", signOut),
  );
}

function alarms() {
  const age = lastHeard && `This is what it last said, at ${moment(lastHeard)}. `;
  return h(
    "div.alarms",
    { role: "alert" },
    status.error &&
      callout("bad", "warning", "The scheduler is not answering", age, "Running jobs go on without it, and this page reconnects by itself."),
    status.data?.store_damage &&
      callout("bad", "warning", "The scheduler's store is damaged", "Running jobs go on, but some records cannot be read. An admin should run berth doctor, which says how to restore the store."),
    status.data?.disk_full &&
      callout("bad", "warning", "The scheduler's disk is full", "Running jobs go on, but nothing starts until an admin makes room."),
  );
}

function returnToPlace() {
  if (!place || document.querySelector("main .loading")) return;
  const links = [...document.querySelectorAll("[data-item]")];
  links.find((link) => link.hash === place.item)?.focus({ preventScroll: true });
  scrollTo(0, place.scroll);
  place = null;
}

function draw() {
  if (!view) return;
  document.title = `${plain(view.title())} · Berth`;
  patch(
    document.getElementById("app"),
    status && [topBar(), alarms()],
    h("main", { key: viewCount, tabindex: -1, class: status?.error && "stale" }, view.render()),
  );
  returnToPlace();
}

function openView() {
  viewLife?.abort();
  viewLife = new AbortController();
  const route = currentRoute();
  view = viewOf(route)({ ...route, signal: viewLife.signal, status });
  viewCount += 1;
  place = history.state;
  draw();
  scrollTo(0, 0);
  if (view.focus) document.getElementById(view.focus).focus();
  else if (viewCount > 1) document.querySelector("main").focus({ preventScroll: true });
}

async function loadStatus(signal) {
  const data = await get("status", { signal });
  lastHeard = Date.now();
  return data;
}

function openSession() {
  sessionLife?.abort();
  sessionLife = new AbortController();
  status = session.token && watch(sessionLife.signal, loadStatus);
  document.getElementById("dialog").close();
  openView();
}

/** Takes a token out of the address. One that does not work leaves the session as it is. */
async function takeLink() {
  const link = location.hash;
  if (!link.startsWith("#token=")) return;
  rewriteAddress(mapAddress());
  session.notice = await tryToken(link);
  if (session.notice && session.token) toast(session.notice, "bad");
}

function rememberPlace(event) {
  const link = event.target.closest("a[href^='#']");
  if (link) history.replaceState({ scroll: scrollY, item: link.hash }, "");
}

history.scrollRestoration = "manual";
onRedraw(draw);
restoreSession(revoke);
await takeLink();
await startSession(openSession);
listenToKeys(changeTheme);
document.addEventListener("click", rememberPlace);
addEventListener("hashchange", () => takeLink().then(openView));
openSession();

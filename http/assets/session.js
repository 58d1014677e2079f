// Who is signed in. The token stays in this tab unless the user asks for more, and the open tabs of
// this origin pass it to a new one.
//
// Each sign-out begins a new era in the browser's storage. That is how a tab that was closed or
// elsewhere at the time learns that its tokens have to end.

import { inBrowser, inTab } from "./storage.js";

const ASK_OTHER_TABS_MS = 100;

const otherTabs = new BroadcastChannel("berth-session");
/** Every token that this tab has had since the last sign-out. */
const held = new Set(inTab.get("held")?.split(" "));
let changed = () => {};
let revoke = async () => "";

export const session = {
  token: null,
  /** Why the sign-in form is shown, if not for the first time. */
  notice: "",
};

function hold(token) {
  if (token) held.add(token);
  inTab.set("held", [...held].join(" ") || null);
}

function setToken(token, notice = "") {
  Object.assign(session, { token, notice });
  hold(token);
  inTab.set("token", token);
  inTab.set("era", inBrowser.get("era"));
  changed();
}

export function signIn(token, remember) {
  if (remember) {
    hold(inBrowser.get("token"));
    inBrowser.set("token", token);
  }
  setToken(token);
}

/** For a token that the scheduler no longer takes. */
export function dropToken(notice) {
  if (inBrowser.get("token") === session.token) inBrowser.set("token", null);
  otherTabs.postMessage({ ended: session.token, notice });
  setToken(null, notice);
}

async function endOwnTokens() {
  const tokens = [...held];
  held.clear();
  setToken(null);
  const failures = (await Promise.all(tokens.map(revoke))).filter(Boolean);
  if (failures.length > 0 && !session.token) setToken(null, failures.join(" "));
}

/** Forgets and revokes every token of every tab, and the remembered one. */
export function signOut() {
  hold(inBrowser.get("token"));
  inBrowser.set("token", null);
  inBrowser.set("era", crypto.getRandomValues(new Uint32Array(2)).join("-"));
  otherTabs.postMessage({ signedOut: true });
  endOwnTokens();
}

function endMissedSession() {
  if (inTab.get("era") !== inBrowser.get("era")) endOwnTokens();
}

/** Takes up the stored token. `revokeToken(token)` resolves to why it could not, or to "". */
export function restoreSession(revokeToken) {
  revoke = revokeToken;
  hold(inTab.get("token"));
  endMissedSession();
  setToken(inTab.get("token") ?? inBrowser.get("token"));
  addEventListener("pageshow", endMissedSession);
  // Another tab's change of the storage can reach this one later than its message.
  addEventListener("storage", endMissedSession);
}

/** Resolves once other tabs have had their chance to offer a token. */
export async function startSession(onChange) {
  let asking = session.token === null;
  otherTabs.onmessage = ({ data }) => {
    if (data.wanted && session.token) otherTabs.postMessage({ token: session.token });
    if (data.token && asking) setToken(data.token);
    if (data.ended && data.ended === session.token) setToken(null, data.notice);
    if (data.signedOut && held.size > 0) endOwnTokens();
  };
  if (asking) {
    otherTabs.postMessage({ wanted: true });
    await new Promise((resolve) => setTimeout(resolve, ASK_OTHER_TABS_MS));
    asking = false;
  }
  changed = onChange;
}

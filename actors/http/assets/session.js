// Who is signed in. The token stays in this tab unless the user asks for more, and the open tabs of
// this origin pass it to a new one.

import { inBrowser, inTab } from "./storage.js";

const ASK_OTHER_TABS_MS = 100;

const otherTabs = new BroadcastChannel("berth-session");
let changed = () => {};

export const session = {
  token: inTab.get("token") ?? inBrowser.get("token"),
  /** Why the sign-in form is shown, if not for the first time. */
  notice: "",
};

function setToken(token, notice = "") {
  Object.assign(session, { token, notice });
  inTab.set("token", token);
  changed();
}

export function signIn(token, remember) {
  if (remember) inBrowser.set("token", token);
  setToken(token);
}

export function signOut(notice) {
  if (inBrowser.get("token") === session.token) inBrowser.set("token", null);
  otherTabs.postMessage({ ended: session.token, notice });
  setToken(null, notice);
}

/** Resolves once other tabs have had their chance to offer a token. */
export async function startSession(onChange) {
  let asking = session.token === null;
  otherTabs.onmessage = ({ data }) => {
    if (data.wanted && session.token) otherTabs.postMessage({ token: session.token });
    if (data.token && asking) setToken(data.token);
    if (data.ended && data.ended === session.token) setToken(null, data.notice);
  };
  if (asking) {
    otherTabs.postMessage({ wanted: true });
    await new Promise((resolve) => setTimeout(resolve, ASK_OTHER_TABS_MS));
    asking = false;
  }
  changed = onChange;
}

// The first screen.

import { get } from "./api.js";
import { h } from "./dom.js";
import { redraw } from "./live.js";
import { session, signIn } from "./session.js";
import { callout, checkbox } from "./widgets.js";

/** Takes a token, or an address that ends in one. Returns why it cannot sign in, or "". */
export async function tryToken(text, remember = false) {
  const token = text.trim().replace(/^.*#token=/, "");
  if (!/^[!-~]{1,500}$/.test(token)) return "That is not a token. Paste the one line that berth token prints.";
  try {
    await get("status", { token });
  } catch (error) {
    if (error.status === 401) return "This token is unknown, revoked or expired. Make a new one with berth token.";
    return `The token could not be checked: ${error.message}.`;
  }
  signIn(token, remember);
  return "";
}

export function signInView() {
  let remember = false;

  async function onsubmit(event) {
    event.preventDefault();
    session.notice = await tryToken(event.target.elements.token.value, remember);
    redraw();
  }

  const render = () =>
    h(
      "form.sign-in",
      { onsubmit },
      h("img", { src: "assets/logo.svg", alt: "", width: 48, height: 48 }),
      h("h1", "Sign in to Berth"),
      h("p.muted", "See the cluster's GPUs and FPGAs, its queues and your jobs."),
      h("div", { role: "alert" }, session.notice && callout("warn", "warning", "Not signed in", session.notice)),
      h("p", "In a terminal where ", h("code", "berth jobs"), " works, run:"),
      h("pre.command", "berth token"),
      h("label.field", "Then paste the token here", h("input", { id: "token", type: "password", required: true, autocomplete: "off" })),
      checkbox("Stay signed in on this browser", remember, (checked) => (remember = checked)),
      h("button.button.primary", { type: "submit" }, "Sign in"),
      h(
        "p.muted.small",
        "A token has the rights that you have on the command line. ",
        h("code", "berth token --url"),
        " prints a link that signs you in.",
      ),
    );

  return { title: () => "Sign in", render, focus: "token" };
}

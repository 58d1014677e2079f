// Questions, and news of what an action did.

import { h, patch } from "./dom.js";
import { capital } from "./format.js";
import { icon } from "./icons.js";

const TOAST_MS = 6000;

const dialog = document.getElementById("dialog");
const toastBox = document.getElementById("toast");
let toastTimer;

export function toast(text, tone = "good") {
  patch(toastBox, h("p", { class: tone }, icon(tone === "good" ? "check" : "warning"), h("span", text)));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => patch(toastBox), tone === "good" ? TOAST_MS : 2 * TOAST_MS);
}

/** Resolves to the fields of `content` if the user chooses `confirm`, and else to null. */
export function ask({ title, content, confirm, dismiss = "Close", danger = false }) {
  return new Promise((resolve) => {
    let fields = null;
    const onsubmit = (event) => {
      event.preventDefault();
      fields = Object.fromEntries(new FormData(event.target));
      dialog.close();
    };
    dialog.replaceChildren();
    patch(
      dialog,
      h(
        "form",
        { onsubmit },
        h("h2", { id: "dialog-title" }, title),
        content,
        h(
          "div.actions",
          h("button.button", { type: "button", autofocus: danger, onclick: () => dialog.close() }, dismiss),
          confirm && h("button.button", { type: "submit", class: danger ? "destroy" : "primary" }, confirm),
        ),
      ),
    );
    dialog.onclose = () => resolve(fields);
    dialog.showModal();
  });
}

/** Awaits a request and says how it went. Resolves to its answer, or to null. */
export async function report(request, success) {
  try {
    const answer = await request;
    toast(success);
    return answer;
  } catch (error) {
    const doubt = error.status === 0 ? ", so this may not have been done" : "";
    toast(`${capital(error.message)}${doubt}.`, "bad");
    return null;
  }
}

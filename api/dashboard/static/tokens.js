// The read and the write token, which stay in this tab.

import { el } from "./dom.js";

const RIGHTS = ["read", "write"];
let asking = null;
let changed = () => {};

export const tokenFor = (right) => sessionStorage.getItem(right) ?? sessionStorage.getItem("read");

/** One dialog serves all who wait. `isOther` says that the API took the last token for its other one. */
export function askForToken(right, { isOther }) {
  return (asking ??= ask(right, isOther).finally(() => (asking = null)));
}

export function setUpSignOut(button) {
  (changed = () => (button.hidden = !RIGHTS.some((right) => sessionStorage.getItem(right))))();
  button.onclick = () => {
    RIGHTS.forEach((right) => sessionStorage.removeItem(right));
    location.reload();
  };
}

function ask(right, isOther) {
  const refusal = isOther ? `That is the ${RIGHTS.find((each) => each !== right)} token.` : "That token was refused.";
  const input = el("input", { ariaLabel: "Token", type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const form = el(
    "form",
    el("h2", `A ${right} token is needed`),
    sessionStorage.getItem(right) && el("p.refused", refusal),
    el("p", `Enter INORDER_${right.toUpperCase()}_TOKEN. It stays in this tab.`),
    input,
    el("div", right === "write" && el("button", { type: "button", onclick: () => dialog.close() }, "Cancel"), el("button", "Use token")),
  );
  const dialog = document.body.appendChild(el("dialog", form));
  sessionStorage.removeItem(right);
  changed();
  dialog.showModal();
  return new Promise((resolve, reject) => {
    dialog.onclose = () => {
      dialog.remove();
      reject(new Error(`That needs a ${right} token.`));
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(right, input.value.trim());
      changed();
      resolve();
      dialog.close();
    };
  });
}

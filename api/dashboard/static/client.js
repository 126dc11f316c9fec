// Talks to the API: errors, and polling that rests while the tab is hidden.

import { $ } from "./dom.js";
import { clock } from "./format.js";
import { askForToken, tokenFor } from "./tokens.js";

const LIVE_S = 15;
const OVERDUE_S = 3;
const RETRY_S = 3;
const TIMEOUT_MS = 30_000;

/** The answer's JSON text and headers. Asks for a token, as often as the API refuses one. */
export async function request(path, { body, signal } = {}) {
  const right = body ? "write" : "read";
  for (;;) {
    const token = tokenFor(right);
    const { response, text } = await send(path, token, body, signal);
    if (response.ok) return { text, headers: response.headers };
    if (response.status !== 401 && !(response.status === 403 && token)) throw new Error(reason(response, text));
    if (tokenFor(right) === token || !tokenFor(right)) await askForToken(right, { isOther: response.status === 403 });
  }
}

export const get = async (path, options) => JSON.parse((await request(path, options)).text);

/**
 * Read `path` whenever the API has a new reading, until `signal` aborts. A reading that is no
 * longer recent is dated in the headings of `sections`. An answer that is overdue counts as a
 * failure until it comes, since a frozen server gives no error.
 */
export async function poll(path, signal, { show, fail, sections = [], leastS = 1 }) {
  let shown = null;
  let ageing;
  const date = (text) => signal.aborted || sections.forEach((section) => ($("h2", section).dataset.date = text));
  while (!signal.aborted) {
    let pause = RETRY_S;
    const failed = (error) => {
      shown = null;
      if (!signal.aborted) fail(error);
    };
    const silence = new Error(`No answer since ${clock(Date.now())}; the API, PostgreSQL or Kafka is frozen or very slow.`);
    const overdue = shown !== null && setTimeout(failed, 1000 * OVERDUE_S, silence);
    try {
      const { text, headers } = await request(path, { signal });
      if (text !== shown && !signal.aborted) show(JSON.parse((shown = text)));
      pause = Math.max(leastS, +headers.get("Refresh-After") + 0.1);
      const age = +headers.get("Age");
      date("");
      clearTimeout(ageing);
      ageing = setTimeout(date, 1000 * (LIVE_S - age), `as of ${clock(Date.now() - 1000 * age)}`);
    } catch (error) {
      failed(error);
    }
    clearTimeout(overdue);
    await new Promise((resolve) => setTimeout(resolve, 1000 * pause));
    await visible();
  }
}

export async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

async function send(path, token, body, signal) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const options = body
    ? { method: "POST", body: JSON.stringify(body), headers: { ...headers, "Content-Type": "application/json" } }
    : { headers, signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(signal ? [signal] : [])]) };
  try {
    const response = await fetch(path, options);
    return { response, text: await response.text() };
  } catch {
    throw new Error("The API does not answer; check that `inorder api` runs.");
  }
}

function reason(response, text) {
  const { detail } = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : {};
  return typeof detail === "string" ? detail : `The API answered ${response.status}; see its log.`;
}

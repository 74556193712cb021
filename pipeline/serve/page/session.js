// Signing in and out.

import { ask, asRefusal, token } from "./api.js";
import { blank, state, update } from "./state.js";

const PATIENCE_SECONDS = 20;
/** @type {Record<number, string>} */
const REFUSALS = { 401: "That is not an active token." };

/** @type {AbortController | undefined} */
let request;

/**
 * Goes on with a new token, or with the one that this tab has.
 * @param {string} [secret]
 * @param {boolean} [typed] Then the address may be one that another tenant's user has left.
 */
export async function signIn(secret, typed = false) {
  if (secret) token.set(secret);
  if (!token.get()) return signOut("");
  request?.abort();
  const own = new AbortController();
  request = own;
  update({ ...blank(), trouble: secret ? "" : state.trouble });
  try {
    /** @type {import("answers").Session} */
    const session = await ask("page/session", {}, PATIENCE_SECONDS, own);
    if (request !== own) return;
    if (typed && (sessionStorage.tenant ?? session.tenant_id) !== session.tenant_id) forget();
    sessionStorage.tenant = session.tenant_id;
    update({ session, trouble: "" });
    dispatchEvent(new Event("hashchange"));
  } catch (thrown) {
    const { status, message } = asRefusal(thrown);
    if (request !== own) return;
    if (status === 401 || status === 403) signOut(REFUSALS[status] ?? message);
    else update({ trouble: message }); // the token may be good, so it stays
  } finally {
    if (request === own) request = undefined;
  }
}

export function retrySignIn() {
  if (!state.session && state.refusal === null && !request) signIn();
}

/** The address stays, so whoever's token has expired comes back to it. @param {string} refusal */
export function signOut(refusal) {
  request?.abort();
  request = undefined;
  token.clear();
  update({ ...blank(), refusal });
}

/** Leaves the next user nothing: no address, and none that Back would bring up. */
export function forget() {
  sessionStorage.visit = Number(sessionStorage.visit ?? 0) + 1;
  sessionStorage.removeItem("tenant");
  history.replaceState(null, "", "#");
}

/** Clears an address that an earlier user of this tab had visited. */
export function claimAddress() {
  const visit = Number(sessionStorage.visit ?? 0);
  const theirs = history.state && history.state.visit !== visit;
  history.replaceState({ visit }, "", theirs ? "#" : undefined);
}

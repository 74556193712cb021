// Requests to the server. The token is kept for this tab only.

import { encode } from "./place.js";

/** @import { Fields } from "./place.js" */

const PROBE_EVERY = 3_000;
const PROBE_PATIENCE = 20_000; // it may queue behind other tabs' questions
const FAILED_PROBES = 2;
const LONGEST_RETRY = 2; // seconds

export const token = {
  get: () => sessionStorage.getItem("token"),
  /** @param {string} secret A header can hold only ASCII. */
  set: (secret) => sessionStorage.setItem("token", secret.trim().replace(/[^\x21-\x7e]/g, "?")),
  clear: () => sessionStorage.removeItem("token"),
};

export class Refusal extends Error {
  /** @param {number} status 0 if no reply came. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const asRefusal = (error) =>
  error instanceof Refusal ? error : new Refusal(0, "The server does not answer.");

// The server's time at one moment of the browser's steady clock. Its wall clock may be wrong.
let clock = { time: Date.now(), at: performance.now() };

export const now = () => clock.time + performance.now() - clock.at;

/** The header has whole seconds, so only a clear difference counts. @param {Response} reply */
function setClock(reply) {
  const time = Date.parse(reply.headers.get("Date") ?? "") + 1_000;
  if (Math.abs(time - now()) > 2_000) clock = { time, at: performance.now() };
}

/** @param {number} milliseconds */
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** @type {Promise<boolean> | undefined} */
let probing;

/** One probe serves all who wait, since a browser has few connections. */
export function isReady() {
  probing ??= fetch("readyz", { signal: AbortSignal.timeout(PROBE_PATIENCE) })
    .then(
      (reply) => reply.ok,
      () => false,
    )
    .finally(() => {
      probing = undefined;
    });
  return probing;
}

/**
 * A slow question and a database that hangs look alike, until the server's probe tells them apart.
 * @param {AbortController} request
 * @param {number} seconds
 */
async function watch(request, seconds) {
  const end = performance.now() + 1_000 * seconds;
  let failed = 0;
  while (failed < FAILED_PROBES && performance.now() < end) {
    await pause(failed ? 0 : PROBE_EVERY);
    if (request.signal.aborted) return;
    failed = (await isReady()) ? 0 : failed + 1;
  }
  const why = failed ? "the server or a database does not answer" : `no answer in ${seconds} s`;
  request.abort(new Refusal(0, `The request timed out: ${why}.`));
}

/**
 * The body of a good reply. It throws a Refusal.
 * @param {string} path
 * @param {Fields} fields
 * @param {number} seconds How long to wait at most.
 * @param {AbortController} request Ends it early.
 * @returns {Promise<Blob>}
 */
export async function send(path, fields, seconds, request = new AbortController()) {
  const options = { headers: { Authorization: `Bearer ${token.get()}` }, signal: request.signal };
  watch(request, seconds);
  try {
    for (;;) {
      const reply = await fetch(`${path}?${encode(fields)}`, options);
      setClock(reply);
      if (reply.ok) return await reply.blob();
      // Questions that we no longer wait for may still take the tenant's turns.
      const retry = Number(reply.headers.get("Retry-After") ?? Number.NaN);
      if (reply.status !== 429 || !(retry <= LONGEST_RETRY)) {
        const { detail } = await reply.json().catch(() => ({}));
        throw new Refusal(reply.status, detail ?? `The server answered ${reply.status}.`);
      }
      await pause(1_000 * retry);
    }
  } catch (error) {
    throw asRefusal(request.signal.aborted ? request.signal.reason : error);
  } finally {
    request.abort();
  }
}

/** @param {Parameters<typeof send>} request @returns {Promise<any>} */
export const ask = async (...request) => JSON.parse(await (await send(...request)).text());

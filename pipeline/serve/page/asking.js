// Keeps the state's answers those of the screen, and keeps them current.

import { ask, asRefusal, isReady, now } from "./api.js";
import { encode } from "./place.js";
import { screenAt } from "./screens.js";
import { signOut } from "./session.js";
import { slotsOf, state, update } from "./state.js";

/** @import { Fields } from "./place.js" */
/** @import { Answers, Asks, Question, Slot, State } from "./state.js" */

export const WAIT_SECONDS = 20;
const SLACK_SECONDS = 10;
const PAUSE = { story: 3_000, other: 10_000, afterError: 3_000 };
const IDLE_TIMES = 10; // a costly question rests this many times as long as it took
const DRAWN = ["story", "escalation"];
/** @type {Partial<Record<Question, string>>} */
const PATHS = {
  activity: "page/activity",
  failed: "page/failed",
  latest: "v1/flows",
  story: "page/story",
};

/** @type {Map<Question, AbortController>} */
const running = new Map();
/** @type {Map<Question, number>} */
const due = new Map();

/** @param {Question} question */
export const pathOf = (question) => PATHS[question] ?? `v1/${question}`;

/** @param {Question} question */
export function patienceFor(question) {
  const { story_seconds = 0, scan_seconds = 0 } = state.session ?? {};
  return (DRAWN.includes(question) ? story_seconds : scan_seconds) + SLACK_SECONDS;
}

/**
 * A screen without an answer of its own still has to say how fresh the graph is.
 * @param {State} of
 */
function wanted(of) {
  if (!of.session) return [];
  /** @type {Asks} */
  const asks = screenAt(of.place).asks(of);
  const own = /** @type {Question[]} */ (Object.keys(asks));
  if (own.every((question) => of.slots[question]?.error?.status === 404)) {
    asks.latest = { limit: 1 };
  }
  return /** @type {[Question, Fields][]} */ (Object.entries(asks));
}

/**
 * Makes the changes, asks what the screen then needs, and drops all else.
 * @param {Partial<State>} changes
 */
export function follow(changes) {
  const next = { ...state, ...changes };
  const asks = wanted(next);
  const needed = (/** @type {string} */ name) => asks.some(([question]) => question === name);
  for (const [question, request] of running) {
    if (!needed(question)) request.abort();
  }
  /** @type {Record<string, Slot<Answers[Question]>>} */
  const slots = Object.fromEntries(Object.entries(next.slots).filter(([name]) => needed(name)));
  const fresh = asks.filter(([name, fields]) => encode(fields) !== asked(slots[name]));
  for (const [question, fields] of fresh) {
    // Within one flow the picture stays until the next is there, or each click would blank it.
    const before = slots[question];
    const stays = question === "story" && fields.flow && before?.fields.flow === fields.flow;
    slots[question] = { ...(stays && !before?.error ? before : {}), fields, loading: true };
  }
  update({ ...changes, slots });
  for (const [question] of fresh) load(question);
}

/** @param {Slot<unknown> | undefined} slot */
const asked = (slot) => slot && encode(slot.fields);

/** @param {Question} question @param {number} wait */
async function load(question, wait = 0) {
  const slot = state.slots[question];
  if (!slot) return;
  running.get(question)?.abort();
  const request = new AbortController();
  running.set(question, request);
  const [began, askedAt, drawn] = [performance.now(), now(), DRAWN.includes(question)];
  /** @type {Partial<Slot<unknown>>} */
  let result;
  try {
    // A database that hangs would hold one of the tenant's turns for each further try.
    if (slot.error?.status === 0 && !slot.loading && !(await isReady())) throw slot.error;
    const fields = { ...slot.fields, wait, format: drawn && "drawing" };
    const reply = await ask(pathOf(question), fields, patienceFor(question) + wait, request);
    result = { ...(drawn ? reply : { answer: reply }), askedAt };
  } catch (thrown) {
    const error = asRefusal(thrown);
    // An update that fails leaves what was there, unless that has been deleted.
    result = slot.loading || error.status === 404 ? { error } : { ...slot, error };
  }
  if (running.get(question) !== request) return;
  running.delete(question);
  if (asked(state.slots[question]) !== asked(slot)) return;
  if (result.error?.status === 401) return signOut("That token is no longer active.");
  const took = performance.now() - began - 1_000 * wait;
  due.set(question, performance.now() + restAfter(question, took, result.error?.status));
  const settled = { ...result, fields: slot.fields, loading: false };
  follow({ slots: { ...state.slots, [question]: settled } });
}

/** @param {Question} question @param {number} took @param {number | undefined} status */
function restAfter(question, took, status) {
  if (status === 422) return Number.POSITIVE_INFINITY;
  if (status === 0 || status === 503) return PAUSE.afterError;
  return Math.max(question === "story" ? PAUSE.story : PAUSE.other, IDLE_TIMES * took);
}

const questions = () => /** @type {Question[]} */ (Object.keys(state.slots));

/** Updates, in the background, each answer whose time has come. */
export function keepCurrent() {
  for (const question of questions()) {
    if (!running.has(question) && performance.now() > (due.get(question) ?? 0)) load(question);
  }
}

export function askAgain() {
  follow({ slots: {}, trouble: "" });
}

/** Waits until all that is committed now is in the graph, and shows that. */
export async function catchUp() {
  if (state.catchingUp) return;
  const began = now();
  update({ catchingUp: true });
  await Promise.all(questions().map((question) => load(question, WAIT_SECONDS)));
  const missed = slotsOf(state).some((slot) => slot.answer?.caught_up === false);
  update({ catchingUp: false, missed: missed ? began : 0 });
}

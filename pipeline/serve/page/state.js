// The one place that holds what the page knows. All that is shown is a function of it.

/** @import * as A from "answers" */
/** @import { Child } from "./dom.js" */
/** @import { Fields, Place } from "./place.js" */

/**
 * @typedef {object} Answers By the question that they answer.
 * @property {A.Activity} activity
 * @property {A.Comparison} compare
 * @property {A.Details} details
 * @property {A.Escalation} escalation
 * @property {A.Failed} failed
 * @property {A.Failures} failures
 * @property {A.Flows} flows
 * @property {A.Impact} impact
 * @property {A.Flows} latest
 * @property {A.Story} story
 * @property {A.Violations} violations
 * @property {A.Waiting} waiting
 */
/** @typedef {keyof Answers} Question */
/** @typedef {Partial<Record<Question, Fields>>} Asks */

/**
 * @template T
 * @typedef {object} Slot
 * @property {Fields} fields What was asked.
 * @property {T} [answer]
 * @property {string} [svg]
 * @property {number} [askedAt] By the server's clock.
 * @property {import("./api.js").Refusal} [error] Beside an answer, its update has failed.
 * @property {boolean} loading Whether someone waits for it. An update in the background is not.
 */
/** @typedef {{ [Q in Question]?: Slot<Answers[Q]> }} Slots */

/**
 * @typedef {object} State
 * @property {A.Session | null} session
 * @property {string | null} refusal Set while the form for signing in is shown.
 * @property {string} trouble What went wrong apart from a question.
 * @property {Place} place
 * @property {Record<string, string>} left The address at which each section was left; as `list`
 * that of the table of flows, and as `last` the one from which a flow was opened.
 * @property {Slots} slots
 * @property {boolean} catchingUp
 * @property {number} missed When a catching up began that ran out of time.
 */

/**
 * @typedef {object} Shown
 * @property {string} title
 * @property {Child} [back]
 * @property {Child} [lead]
 * @property {Child} [tools]
 * @property {Child} body
 * @property {import("./exporting.js").Exported | false} [exported]
 */
/**
 * @typedef {object} Screen
 * @property {string} name
 * @property {string} section Its tab.
 * @property {(state: State) => Asks} asks It is called again with each answer.
 * @property {(state: State) => Shown} show
 */

/** @returns {State} */
export const blank = () => ({
  session: null,
  refusal: null,
  trouble: "",
  place: {},
  left: {},
  slots: {},
  catchingUp: false,
  missed: 0,
});

/** @type {Readonly<State>} */
export let state = blank();

let changed = () => {};

/** @param {Partial<State>} changes */
export function update(changes) {
  state = { ...state, ...changes };
  changed();
}

/** @param {() => void} listener */
export function onChange(listener) {
  changed = listener;
}

/** @param {State} of @returns {Slot<Answers[Question]>[]} */
export const slotsOf = (of) => Object.values(of.slots);

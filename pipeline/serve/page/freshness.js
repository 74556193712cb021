// How fresh the screen is, in words.

import { now } from "./api.js";
import { slotsOf } from "./state.js";
import { capital, duration, moment } from "./words.js";

/** @import { State } from "./state.js" */

// A quiet pipeline reports every ten seconds, so this is three reports that did not come.
const STALE = 30_000;
const CUTS = ["nodes", "edges", "dead_letters"];

/** Of the oldest answer on the screen. @param {State} state */
function measure(state) {
  const answered = slotsOf(state).flatMap(({ answer, askedAt = 0 }) => {
    const time = answer?.complete_through ?? answer?.read_through;
    return answer ? [{ through: time ? Date.parse(time) : Number.NaN, askedAt, answer }] : [];
  });
  const newest = answered.toSorted((a, b) => b.askedAt - a.askedAt)[0];
  if (!newest) return null;
  return {
    through: Math.min(...answered.map((one) => one.through)),
    behind: newest.askedAt - newest.through > STALE || newest.through < state.missed,
    missed: newest.through < state.missed,
    external: !newest.answer.complete_through,
  };
}

/** @param {State} state */
export const isLate = (state) =>
  measure(state)?.behind || slotsOf(state).some((slot) => slot.answer && slot.error);

/** @param {State} state @returns {{ tone: string, words: string, exact?: string }} */
export function freshness(state) {
  const found = measure(state);
  if (!found && slotsOf(state).some((slot) => slot.loading)) {
    return { tone: "unknown", words: "Loading…" };
  }
  if (!found?.through) return { tone: "denial", words: "Freshness unknown" };
  const age = Math.max(now() - found.through, 0);
  const [ago, exact] = [`${duration(age / 1000, 0)} ago`, moment(found.through)];
  const words = `${found.external ? "Kafka read" : "complete"} as of ${ago}`;
  if (isLate(state)) return { tone: "denial", words: `Stale: ${words}`, exact };
  // A costly answer is updated seldom, although nothing is wrong.
  const tone = found.external || age > STALE ? "unknown" : "success";
  return { tone, words: capital(words), exact };
}

/** What a stale screen lacks, and what to do. @param {State} state */
export function staleness(state) {
  const found = measure(state);
  if (found && !found.through) {
    return "The graph is still being filled, so anything may be missing here.";
  }
  if (!found?.behind) return "";
  return (
    `The graph ${found.missed ? "did not catch up in time" : "is behind"}. What was recorded ` +
    `after ${moment(found.through)} is missing here. The workers may have stopped: whoever runs ` +
    "the pipeline can see that with “lineage status”."
  );
}

/** Ends a sentence that says there is none of something. @param {State} state */
export function soFar(state) {
  const found = measure(state);
  if (found && !found.through) return " among the rows that are in so far.";
  const answers = slotsOf(state).flatMap((slot) => slot.answer ?? []);
  const lacks = answers.some(
    (one) => one.dead_letters.length || one.truncated_by.some((limit) => CUTS.includes(limit)),
  );
  const part = lacks ? " among the rows that this answer has" : "";
  const late = found && isLate(state);
  return late
    ? `${part} up to ${moment(found.through)}. What came later is not known.`
    : `${part}.`;
}

/** For a report, in which an age would mean nothing. @param {State} state */
export function completeThrough(state) {
  const found = measure(state);
  if (!found?.through) return "How complete it is, is unknown.";
  return `${found.external ? "Kafka was read" : "Complete"} through ${moment(found.through)}.`;
}

// Freshness, and all that an answer leaves out, in plain view.

import { $, el, fill, moment, plural } from "./dom.js";

const STALE_SECONDS = 60;
// A cut list of branches is left out, since the page lists none.
const LIMITS = {
  depth: "there is more beyond this depth",
  edges: "there are more links than one answer holds",
  nodes: "there are more outcomes than one answer holds",
  text: "a long summary or context is cut",
  dead_letters: "not all dead letters are listed",
};

export function showNotices(answer, ...others) {
  const through = answer.complete_through;
  const age = (Date.now() - Date.parse(through)) / 1000;
  const read = answer.read_through && `Kafka read through ${moment(answer.read_through)}`;
  const complete = through && `Complete through ${moment(through)}`;
  fill($("freshness"), complete || read || "Freshness unknown");
  $("freshness").className = age < STALE_SECONDS ? "success" : "denial";

  const { placeholders = [], crossings = [], dead_letters: letters } = answer;
  const warnings = [
    answer.caught_up === false && "The graph did not catch up in time.",
    ...answer.truncated_by.map((limit) => LIMITS[limit] && `Truncated: ${LIMITS[limit]}.`),
    ...letters.slice(0, 3).map((l) => `Missing, with a dead letter: ${l.key}. ${l.reason}`),
    letters.length > 3 && `Also missing: ${plural(letters.length - 3, "more row")}.`,
    ...others,
  ];
  const remarks = [
    placeholders.length && `Without a row: ${plural(placeholders.length, "outcome")}.`,
    crossings.length && `Not followed: ${plural(crossings.length, "link")} leaving this flow.`,
    answer.cyclic && "The links form a cycle.",
  ];
  const items = (texts, className) => texts.filter(Boolean).map((t) => el("li", { className }, t));
  fill($("notices"), items(warnings, "denial"), items(remarks, "unknown"));
}

export function showFailure(message) {
  fill($("notices"), el("li", { className: "failure" }, message));
}

// What went wrong, and all that an answer leaves out, above everything else.

import { askAgain } from "./asking.js";
import { el } from "./dom.js";
import { staleness } from "./freshness.js";
import { linkWith } from "./place.js";
import { slotsOf } from "./state.js";
import { count, plural } from "./words.js";

/** @import { Child } from "./dom.js" */
/** @import { State } from "./state.js" */

export const DEPTH = { usual: 20, most: 1_000 };
const LETTERS = 3;
// A further page is no cut, since the list leads to it.
/** @type {Record<string, string>} */
const LIMITS = {
  edges: "There are more links than one answer holds. Ask about a part of it.",
  nodes: "There are more outcomes than one answer holds. Ask about a part of it.",
  text: "A long text is cut. The row in Postgres has all of it.",
  paths: "A very long path is shown without its middle.",
  dead_letters: "Not all dead letters are listed. “lineage dlq list” has the others.",
  amendments: "Not all amendments are listed. “lineage history verify” has the others.",
};

/** @param {string} tone @param {Child[]} said */
const notice = (tone, ...said) => el("p.notice", { class: tone }, ...said);

/** @param {State} state */
export function notices(state) {
  const slots = slotsOf(state);
  const failed = slots.flatMap(({ error, answer }) =>
    error ? [answer ? `This could not be updated. ${error.message}` : error.message] : [],
  );
  const errors = [...new Set([state.trouble, ...failed])].filter(Boolean);
  const answers = slots.flatMap(({ answer }) => (answer ? [answer] : []));
  const limits = new Set(answers.flatMap((answer) => answer.truncated_by));
  const letters = [
    ...new Map(answers.flatMap((one) => one.dead_letters).map((one) => [one.id, one])).values(),
  ];
  const warnings = [
    staleness(state),
    ...[...limits].map((limit) => LIMITS[limit]),
    ...letters
      .slice(0, LETTERS)
      .map(({ key, reason }) => `A row is missing, and has a dead letter: ${key}. ${reason}`),
    letters.length > LETTERS && `Also missing: ${plural(letters.length - LETTERS, "more row")}.`,
    ...amended(state),
  ];
  const mayPass = slots.some(({ error }) => error && error.status !== 422);
  const again = mayPass && el("button", { onclick: askAgain }, "Try again");
  return el(
    "div",
    { id: "notices" },
    el(
      "div",
      { role: "alert" },
      errors.map((message) => notice("failure", message, " ", again)),
    ),
    el(
      "div",
      { role: "status" },
      limits.has("depth") && depthHint(Number(state.place.depth ?? DEPTH.usual)),
      warnings.filter(Boolean).map((text) => notice("denial", text)),
    ),
  );
}

/** A flow's story and a list of flows show their own. @param {State} state */
function amended({ slots }) {
  const { story, flows, ...others } = slots;
  const found = Object.values(others).flatMap((slot) => slot?.answer?.amendments ?? []);
  const open = [...new Set(found.filter((one) => !one.acknowledged).map((one) => one.reason))];
  const answers = Object.values(slots).map((slot) => slot?.answer);
  return [
    answers.some((answer) => answer?.history_behind) &&
      "History is behind, so recent amendments may be missing.",
    ...open.slice(0, LETTERS).map((reason) => `Amended afterwards: ${reason}`),
    open.length > LETTERS && `Also amended: ${plural(open.length - LETTERS, "more row")}.`,
    answers.some((answer) => answer?.amendments === null) &&
      "Whether rows were amended is unknown: history could not be read.",
  ];
}

/** @param {number} depth */
function depthHint(depth) {
  const deeper = Math.min(Math.max(5 * depth, DEPTH.usual), DEPTH.most);
  return notice(
    "denial",
    `There is more beyond ${plural(depth, "link")}. `,
    depth < deeper
      ? el("a", { href: linkWith({ depth: deeper }) }, `Follow up to ${count(deeper)} links`)
      : "Select an outcome at the edge, and go on from there.",
  );
}

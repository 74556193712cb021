// The escalations and pauses that nobody has answered.

import { el } from "../dom.js";
import { soFar } from "../freshness.js";
import { dated } from "../parts/period.js";
import {
  answered,
  clipped,
  entry,
  FLOW_COLUMN,
  nothing,
  pager,
  pill,
  table,
  time,
} from "../parts/pieces.js";
import { linkToOutcome, pick } from "../place.js";
import { clip, duration, plural } from "../words.js";

/** @import * as A from "answers" */
/** @import { Screen, State } from "../state.js" */

const PAGE = 200;

/** @type {Screen} */
export const waiting = {
  name: "waiting",
  section: "waiting",
  asks: ({ place }) => ({ waiting: { ...pick(place, "cursor"), limit: PAGE } }),
  show(state) {
    const found = state.slots.waiting?.answer;
    return {
      title: "Waiting",
      lead: found && `${plural(found.total, "question")} that nobody has answered · oldest first`,
      body: el(
        "div.box",
        {},
        answered(state.slots.waiting, (answer) => list(state, answer)),
      ),
      exported: { name: ["waiting", dated({})], question: "waiting", formats: ["csv", "json"] },
    };
  },
};

/** @param {A.OpenQuestion} one */
export function question({ asked_by: by, asked_of: of, outcome_id }) {
  if (by && of) return `${clip(by, 60)} asked ${clip(of, 60)}`;
  return of ? `${clip(of, 60)} has not answered` : `${clip(by ?? outcome_id, 60)} is paused`;
}

/** @param {State} state @param {A.Waiting} found */
function list(state, found) {
  if (!found.waiting.length) return nothing(`Nothing waits for an answer${soFar(state)}`);
  return [
    table(found.waiting, (one) => one.outcome_id, [
      ["Who asked whom", (one) => entry(linkToOutcome(one), question(one), one.summary), "bare"],
      ["Status", (one) => pill("paused", one.status ?? "no status"), "bare"],
      ["Workflow", (one) => clipped(one.workflow_id), "bare"],
      FLOW_COLUMN,
      ["Since (UTC)", (one) => time(one.since), "bare"],
      ["Waited", (one) => el("strong", {}, duration(one.waited_seconds, 0)), "number"],
    ]),
    pager(state.place, found, "Later questions"),
  ];
}

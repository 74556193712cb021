// The actions that broke a rule. Each opens in its flow, with its path lit.

import { el } from "../dom.js";
import { soFar } from "../freshness.js";
import { dated, describe, periodPicker } from "../parts/period.js";
import {
  answered,
  clipped,
  entry,
  evidenceMark,
  FLOW_COLUMN,
  nothing,
  pager,
  remedy,
  select,
  table,
  time,
  verdictPill,
} from "../parts/pieces.js";
import { go, linkTo, linkToOutcome, pick } from "../place.js";
import { clip, plural } from "../words.js";

/** @import * as A from "answers" */
/** @import { Screen, State } from "../state.js" */

const PAGE = 200;
const ENDS = 3; // steps at each end of a long path

/** @type {Screen} */
export const violations = {
  name: "violations",
  section: "violations",
  asks: ({ place }) => ({
    violations: { ...pick(place, "rule", "since", "until", "cursor"), limit: PAGE },
  }),
  show(state) {
    const { place, slots, session } = state;
    const found = slots.violations?.answer;
    const whole = found && !found.next_cursor && !place.cursor;
    const said = [
      describe(place),
      place.rule && `rule ${place.rule}`,
      whole && plural(found.violations.length, "violation"),
    ];
    /** @type {[string, string][]} */
    const rules = [
      ["", "All rules"],
      ...(session?.rules ?? []).map((name) => /** @type {[string, string]} */ ([name, name])),
    ];
    return {
      title: "Violations",
      lead: [
        found && verdictPill(found.verdict),
        [...said.filter(Boolean), "oldest first"].join(" · "),
      ],
      tools: [select("Rule", rules, place.rule ?? "", (rule) => go({ rule })), periodPicker(place)],
      body: answered(slots.violations, (answer) => [
        doubts(answer),
        el("div.box", {}, list(state, answer)),
      ]),
      exported: {
        name: ["violations", place.rule, dated(place)],
        question: "violations",
        formats: ["csv", "json"],
      },
    };
  },
};

/** @param {A.Violations} found */
function doubts(found) {
  const told = found.doubts.map(({ reason, remedy: advice, outcomes }) => {
    const links = outcomes
      .slice(0, 5)
      .map((node, at) => [" ", el("a.control", { href: linkTo({ node }) }, `Example ${at + 1}`)]);
    return el("li", {}, el("p", {}, reason, links.flat()), remedy(advice));
  });
  const unused = found.unused.map((rule) =>
    el("li", {}, `The action of the rule ${rule} did not run.`),
  );
  if (!told.length && !unused.length) return null;
  const title = told.length
    ? `What could hide a violation: ${plural(told.length, "doubt")}`
    : "Rules that had nothing to judge";
  return el(
    "details.box.doubts",
    { open: !found.violations.length },
    el("summary", {}, title),
    el("ul.items", {}, told, unused),
  );
}

/** @param {string[]} steps */
function path(steps) {
  const shown =
    steps.length > 2 * ENDS + 1 ? [...steps.slice(0, ENDS), "…", ...steps.slice(-ENDS)] : steps;
  return el(
    "span.path",
    {},
    shown.map((step) => el("span", {}, clip(step, 40))),
  );
}

/** @param {State} state @param {A.Violations} found */
function list(state, found) {
  if (!found.violations.length) {
    return nothing(
      found.verdict === "clean"
        ? `No rule was broken${soFar(state)}`
        : `No violation was found${soFar(state)}`,
    );
  }
  return [
    table(found.violations, (one) => JSON.stringify([one.outcome_id, one.rule]), [
      [
        "What happened, and the path to it",
        (one) => [entry(linkToOutcome(one), one.reason), path(one.steps)],
        "bare",
      ],
      ["Rule", (one) => clipped(one.rule), "bare"],
      ["Evidence", (one) => evidenceMark(one.evidence), "bare"],
      ["Time (UTC)", (one) => time(one.created_at), "bare"],
      FLOW_COLUMN,
    ]),
    pager(state.place, found, "Later violations"),
  ];
}

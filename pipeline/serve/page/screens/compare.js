// Two flows side by side, step by step.

import { el } from "../dom.js";
import {
  answered,
  faint,
  pager,
  resultPill,
  statusPill,
  time,
  toggle,
  verdictPill,
} from "../parts/pieces.js";
import { go, linkTo, pick } from "../place.js";
import { clip, duration, plural, shortId } from "../words.js";
import { titleOf } from "./flows.js";

/** @import * as A from "answers" */
/** @import { Place } from "../place.js" */
/** @import { Screen } from "../state.js" */

const PAGE = 500;
const CHANGES = {
  added: "only this flow has that step",
  missing: "only the other flow has that step",
  changed: "",
  same: "",
};

/** @type {Screen} */
export const compare = {
  name: "compare",
  section: "flows",
  asks: ({ place }) => ({
    compare: {
      ...pick(place, "flow", "other", "cursor"),
      all_steps: !place.differences,
      limit: PAGE,
    },
  }),
  show({ place, slots }) {
    const found = slots.compare?.answer;
    const workflow = found?.flows[0]?.workflow_id;
    const choose = linkTo({ view: "flows", against: place.flow, workflow });
    const swapped = found && linkTo({ view: "compare", flow: found.other, other: found.flow });
    const names = [shortId(place.flow ?? ""), "with", shortId(found?.other ?? "")];
    return {
      title: "Comparison",
      back: el(
        "a.back.control",
        { href: linkTo({ flow: place.flow }), "aria-label": "Back to the flow" },
        "←",
      ),
      lead:
        found &&
        `${plural(found.alike, "step")} alike · in the order in which they ended${place.other ? "" : " · the other is this workflow's nearest good flow"}`,
      tools: [
        toggle("Only differences", place.differences, (on) => go({ differences: on && "1" })),
        swapped && el("a.button", { href: swapped }, "Swap"),
        el("a.button", { href: choose }, "Choose another"),
      ],
      body: answered(slots.compare, (answer) => sideBySide(place, answer)),
      exported: {
        name: ["comparison of", ...names],
        question: "compare",
        formats: ["csv", "json"],
      },
    };
  },
};

/** @param {A.Difference} one */
const told = (one) => one.what.join("; ") || CHANGES[one.change];

/** @param {Place} place @param {A.Comparison} found */
function sideBySide(place, found) {
  const { parting } = found;
  const heads = found.flows.map((flow, at) =>
    el(
      "th",
      { scope: "col" },
      faint(at ? "The other" : "This flow"),
      el("a", { href: linkTo({ flow: flow.correlation_id }) }, clip(titleOf(flow), 120)),
      el(
        "p.row.faint",
        {},
        resultPill(flow.result),
        flow.verdict && verdictPill(flow.verdict),
        time(flow.started_at),
        el("span", {}, duration(flow.duration_seconds)),
        el("code", {}, shortId(flow.correlation_id ?? "")),
      ),
    ),
  );
  const rows = found.differences.map((one) => {
    const parts =
      one.outcome_id === parting?.outcome_id && one.other_outcome_id === parting?.other_outcome_id;
    const note =
      one.change !== "same" &&
      el("p.note", {}, parts && el("strong", {}, "They part here: "), told(one));
    const ours = step(found.flow, one.step, one.outcome_id, one.status, one.result, one.summary);
    const theirs = step(
      found.other,
      one.step,
      one.other_outcome_id,
      one.other_status,
      one.other_result,
      one.other_summary,
    );
    return el(
      "tr",
      { class: `${one.change}${parts ? " parting" : ""}` },
      el("td", { class: !ours && "gap" }, ours, ours && note),
      el("td", { class: !theirs && "gap" }, theirs, !ours && note),
    );
  });
  return [
    el(
      "p.box.finding",
      { class: parting ? "denial" : "success" },
      parting
        ? ["They part at ", el("strong", {}, parting.step), `: ${told(parting)}.`]
        : "They took the same steps, with the same results.",
    ),
    el(
      "div.box",
      {},
      el("table.sides", {}, el("thead", {}, el("tr", {}, heads)), el("tbody", {}, rows)),
      pager(place, found, "Later steps"),
    ),
  ];
}

/**
 * @param {string} flow
 * @param {string} name
 * @param {string | null} node
 * @param {string | null} status
 * @param {A.Node["result"] | null} result
 * @param {string | null} summary
 */
function step(flow, name, node, status, result, summary) {
  if (!node || !result) return null;
  const says = summary && !name.endsWith(summary) && faint(clip(summary, 200));
  return el(
    "div",
    {},
    el(
      "p.row",
      {},
      el("a", { href: linkTo({ flow, node }) }, name),
      statusPill({ status, result }),
    ),
    says,
  );
}

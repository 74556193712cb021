// The facts of one outcome. Each that can be looked for elsewhere is a link.

import { el } from "../dom.js";
import { facts, listed } from "../parts/pieces.js";
import { linkTo } from "../place.js";
import { count, duration, moment } from "../words.js";

/** @import * as A from "answers" */
/** @import { Child } from "../dom.js" */
/** @import { Fields } from "../place.js" */

export const QUOTED = 280; // characters of a summary, in the story's opening
// Words with a digit or an @, such as an order's number or an address.
const IDENTIFIER = /[\p{L}\p{N}][\p{L}\p{N}_@.-]{2,}[\p{L}\p{N}]/gu;

/** @param {Fields} fields @param {string | null | undefined} text @param {string} title */
const link = (fields, text, title) => text && el("a", { href: linkTo(fields), title }, text);

/** @param {unknown} value */
const impactOf = (value) =>
  link({ view: "impact", value: String(value) }, String(value), "What this value touched");

/** @param {A.Story} told */
export function particulars({ outcome, details }) {
  const { source_id: source, workflow_id: workflow, created_at: began, ended_at: ended } = outcome;
  const { version, session, user, input_tokens: taken, output_tokens: given } = details ?? {};
  const values = [...new Set(outcome.summary?.match(IDENTIFIER))].filter((word) =>
    /[\d@]/.test(word),
  );
  const documents = (details?.documents ?? []).map((document) =>
    link({ view: "impact", document }, document, "What this document reached"),
  );
  /** @type {[string, Child][]} */
  const properties = Object.entries(outcome.properties).map(([name, value]) => [
    name,
    typeof value === "boolean" ? String(value) : listed([value].flat().map(impactOf), 5),
  ]);
  const texts = Object.entries({
    "The whole summary": (outcome.summary?.length ?? 0) > QUOTED && outcome.summary,
    Input: details?.input,
    Output: details?.output,
    Error: details?.error,
  });
  return [
    facts([
      ["Began", moment(began)],
      ["Took", began && ended && duration((Date.parse(ended) - Date.parse(began)) / 1000)],
      ["Workflow", link({ view: "flows", workflow }, workflow, "Its flows")],
      ["Version", link({ view: "impact", source, version }, version, "What this version reached")],
      ["Kind of error", details?.error_type],
      ["Tokens", (taken || given) && `${count(taken ?? 0)} in, ${count(given ?? 0)} out`],
      ["Session", link({ view: "flows", session }, session, "Its flows")],
      ["User", link({ view: "flows", user }, user, "Their flows")],
      ["Documents", documents.length > 0 && listed(documents, 5)],
      ["Values", values.length > 0 && listed(values.map(impactOf), 5)],
      ...properties,
      ["Id", el("code", {}, outcome.outcome_id)],
    ]),
    ...texts.map(
      ([name, text]) =>
        text && el("details.rest", {}, el("summary", {}, name), el("pre", {}, text)),
    ),
  ];
}

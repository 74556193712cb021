// One bar for each outcome, from when it was created to when it ended.

import { el } from "../dom.js";
import { faint, statusPill } from "../parts/pieces.js";
import { linkWith } from "../place.js";
import { count, duration, moment, nameOf, saying } from "../words.js";
import { nodesOf, selecting } from "./links.js";

/** @import * as A from "answers" */
/** @import { Place } from "../place.js" */

const MOST_ROWS = 1_000;
const DEEPEST = 4;

/** @param {Place} place @param {A.Story} told */
export function timeline(place, told) {
  const [hidden, lit] = [new Set(told.folded), new Set(told.lit.flat())];
  const nodes = told.subgraph_nodes.filter((node) => !hidden.has(node.outcome_id));
  const times = nodes
    .flatMap((n) => [n.created_at, n.ended_at])
    .flatMap((t) => (t ? Date.parse(t) : []));
  const first = times.reduce((a, b) => Math.min(a, b), Number.POSITIVE_INFINITY);
  const length = times.reduce((a, b) => Math.max(a, b), first) - first;
  /** @param {string} time */
  const percent = (time) => (100 * (Date.parse(time) - first)) / (length || 1);

  /** How many outcomes that are shown it ran within. @param {A.Node} node */
  function level(node) {
    const around = new Set();
    let parent = nodesOf(told).get(node.causation_id ?? "");
    while (parent && !around.has(parent) && around.size < 5 * DEEPEST) {
      around.add(parent);
      parent = nodesOf(told).get(parent.causation_id ?? "");
    }
    return Math.min([...around].filter((one) => !hidden.has(one.outcome_id)).length, DEEPEST);
  }

  /** @param {A.Node} node */
  function row(node) {
    const id = node.outcome_id;
    const [start, end] = [node.created_at ?? node.ended_at, node.ended_at ?? node.created_at];
    const style = start &&
      end && {
        left: `${percent(start)}%`,
        width: `${Math.max(percent(end) - percent(start), 0)}%`,
      };
    const bar = style && el("span.span", { class: node.result, title: moment(start), style });
    const seconds = (Date.parse(node.ended_at ?? "") - Date.parse(node.created_at ?? "")) / 1000;
    const current = id === told.outcome.outcome_id && "true";
    return el(
      "a.step",
      {
        href: linkWith(selecting(place, told, id)),
        class: lit.has(id) && "lit",
        "aria-current": current,
        "data-key": id,
      },
      el(
        "span.who",
        { style: { paddingLeft: `${12 * level(node)}px` } },
        el("strong", {}, nameOf(node)),
        el("span.faint", {}, [node.source_type, saying(node)].filter(Boolean).join(" · ")),
      ),
      statusPill(node),
      el("span.track", {}, bar || el("span.faint", {}, "no time")),
      el("span.took.faint", {}, duration(seconds)),
    );
  }

  const selected = nodes.findIndex((node) => node.outcome_id === told.outcome.outcome_id);
  const from = Math.max(0, Math.min(selected - MOST_ROWS / 2, nodes.length - MOST_ROWS));
  const ticks = [0, 1, 2].map((n) => el("span", {}, n ? duration((n * length) / 2000) : "0"));
  const window = `Outcomes ${count(from + 1)} to ${count(from + MOST_ROWS)} of ${count(nodes.length)}.`;
  return el(
    "div.timeline",
    { "data-key": "timeline" },
    el(
      "div.step.scale.faint",
      {},
      el("span.who", {}, times.length > 0 && `From ${moment(first)}`),
      el("span.track", {}, length > 0 && ticks),
    ),
    nodes.length > MOST_ROWS &&
      faint(`${window} Select the first or the last to see those beyond.`),
    nodes.slice(from, from + MOST_ROWS).map(row),
  );
}

// Going from one outcome of a story to another.

import { el } from "../dom.js";
import { linkWith } from "../place.js";

/** @import * as A from "answers" */
/** @import { Place } from "../place.js" */

/** @type {WeakMap<A.Story, Map<string, A.Node>>} */
const indexes = new WeakMap();

/** @param {A.Story} told */
export function nodesOf(told) {
  const known = indexes.get(told);
  if (known) return known;
  const nodes = [
    ...told.crossings.map((link) => link.outside),
    ...told.relied_on.map((input) => input.outcome),
    ...told.subgraph_nodes,
  ];
  const index = new Map(nodes.map((node) => [node.outcome_id, node]));
  indexes.set(told, index);
  return index;
}

/** An outcome of another flow opens there. @param {Place} place @param {A.Story} told @param {string} id */
export function selecting(place, told, id) {
  const node = nodesOf(told).get(id);
  const flow = node?.correlation_id ?? told.flow.correlation_id;
  const inTrace = node && (place.all || flow === told.flow.correlation_id);
  return { node: id, flow, ...(inTrace ? {} : { from: null, direction: null }) };
}

/** @param {Place} place @param {A.Story} told @returns {(id: string) => HTMLElement} */
export const outcomeLinks = (place, told) => (id) =>
  el(
    "a",
    { href: linkWith(selecting(place, told, id)) },
    Object.hasOwn(told.names, id) ? told.names[id] : id,
  );

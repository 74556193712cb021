// The list of flows, and its search.

import { ask, turns } from "./api.js";
import { $, el, fill, moment, pill, plural } from "./dom.js";
import { linkTo, place } from "./place.js";

const takeTurn = turns();
let flows = [];
let cursor;
let typing;

export async function findFlows({ earlier = false } = {}) {
  const isLatest = takeTurn();
  try {
    const wanted = { search: $("search").value, failed: $("failed").checked };
    const found = await ask("flows", { ...wanted, cursor: earlier && cursor });
    if (!isLatest()) return;
    flows = [...(earlier ? flows : []), ...found.flows];
    cursor = found.next_cursor;
    $("earlier").hidden = !cursor;
    fill($("flows-note"), !flows.length && "No flows found.");
    fill($("flows"), flows.map(entry));
    markCurrentFlow();
  } catch (error) {
    fill($("flows-note"), error.message);
  }
}

export function markCurrentFlow() {
  $("flows").querySelectorAll("a").forEach((link, index) => {
    link.ariaCurrent = flows[index].correlation_id === place().flow ? "true" : null;
  });
}

function entry(flow) {
  const link = el(
    "a",
    flow.correlation_id ? { href: linkTo({ flow: flow.correlation_id }, {}) } : {},
    el("strong", {}, flow.correlation_id ?? `${flow.outcome_id} (in no flow)`),
    flow.summary && el("span", {}, flow.summary),
    el("small", {}, `${moment(flow.started_at)} · ${plural(flow.outcomes, "outcome")}`),
    el(
      "span",
      {},
      flow.result === "failed" && [pill("failure", plural(flow.failures, "failure")), " "],
      !["failed", "finished"].includes(flow.result) && [pill("unknown", flow.result), " "],
      flow.denials > 0 && pill("denial", plural(flow.denials, "denial")),
    ),
  );
  return el("li", {}, link);
}

$("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(findFlows, 250);
};
$("failed").onchange = () => findFlows();
$("earlier").onclick = () => findFlows({ earlier: true });

// Rows that were changed or deleted after they were recorded, and what they said before.

import { el } from "../dom.js";
import { facts, faint, pill, time } from "./pieces.js";

/** @import * as A from "answers" */

/** @param {A.Amendment[]} amendments */
export const amendedPill = (amendments) =>
  amendments.length > 0 &&
  pill(amendments.every((one) => one.acknowledged) ? "unknown" : "denial", "amended");

/** @param {A.Amendment} one */
export const amendment = (one) => [
  el("p", {}, one.reason),
  faint(
    one.bypassed ? "Noticed at " : "At ",
    time(one.at),
    " UTC. ",
    one.acknowledged ? "It has been acknowledged." : "Nobody has acknowledged it.",
  ),
  el(
    "details.rest",
    {},
    el("summary", {}, one.kind === "added" ? "What it says" : "What it said before"),
    facts(
      Object.entries(one.kind === "added" ? one.after : one.before).map(([name, value]) => [
        name,
        name === "payload" ? "Only its hash is kept." : String(value ?? "nothing"),
      ]),
    ),
  ),
];

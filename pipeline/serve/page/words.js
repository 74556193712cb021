// Counts, times and names as a person reads them. Every time is in UTC, as on the command line.

export const DAY = 86_400_000;

/** @type {[number, string][]} */
const UNITS = [
  [86_400, "d"],
  [3_600, "h"],
  [60, "min"],
  [1, "s"],
];
const OF_A_SPAN = /:[0-9a-f]{32}:[0-9a-f]{16}$|^.{13}-8.{3}-8.{3}-.{12}$/;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} share */
export const percent = (share) => `${(100 * share).toFixed(share && share < 0.001 ? 3 : 1)}%`;

/** @param {string} word */
export const capital = (word) => word.charAt(0).toUpperCase() + word.slice(1);

/** @param {string} text @param {number} most */
export const clip = (text, most) =>
  text.length > most ? `${[...text].slice(0, most - 1).join("")}…` : text;

/** @param {string | number} time */
export const iso = (time) => new Date(time).toISOString();

/** @param {string | number | null} time */
export const moment = (time) => (time ? `${iso(time).slice(0, 19).replace("T", " ")} UTC` : "");

/** @param {string | number} time @param {boolean} withYear */
export function day(time, withYear = false) {
  const date = new Date(time);
  const year = withYear ? ` ${date.getUTCFullYear()}` : "";
  return `${date.getUTCDate()} ${MONTHS[date.getUTCMonth()]}${year}`;
}

/** @param {string | number} time */
export const minute = (time) => `${day(time)} ${iso(time).slice(11, 16)}`;

/** @param {number | null} seconds @param {number} digits */
export function duration(seconds, digits = 1) {
  if (seconds === null || !(seconds >= 0)) return "";
  const fitting = UNITS.find(([size]) => seconds >= (size > 1 ? 2 * size : digits && 1));
  const [size, unit] = fitting ?? [0.001, "ms"];
  return `${Number((seconds / size).toFixed(unit === "ms" && seconds >= 0.01 ? 0 : digits))} ${unit}`;
}

/**
 * As the server names an outcome in its sentences.
 * @param {Pick<import("answers").Node, "outcome_id" | "source_type" | "source_id" | "summary">} node
 */
export function nameOf(node) {
  const named = node.source_type === "service" && OF_A_SPAN.test(node.outcome_id) && node.summary;
  return clip(named || node.source_id || node.outcome_id, 100);
}

/**
 * A span's summary mostly repeats its name.
 * @param {import("answers").Node} node
 */
export function saying(node) {
  const dull = [nameOf(node), `${node.source_type} ${node.source_id}`];
  return node.summary && !dull.includes(node.summary) ? node.summary : "";
}

/** @param {string} id */
export const shortId = (id) => (/^[0-9a-f-]{32,36}$/i.test(id) ? id.slice(0, 8) : clip(id, 40));

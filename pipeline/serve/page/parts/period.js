// The period of a screen: choosing one, and saying which it is.

import { now } from "../api.js";
import { el } from "../dom.js";
import { go } from "../place.js";
import { DAY, day, iso, minute } from "../words.js";
import { select } from "./pieces.js";

/** @typedef {{ since?: string | undefined, until?: string | undefined }} Period */

/** @type {Record<string, string>} */
const RECENT = {
  "1h": "The last hour",
  "24h": "The last 24 hours",
  "7d": "The last 7 days",
  "30d": "The last 30 days",
  "90d": "The last 90 days",
};
/** @type {Record<string, number>} */
const UNITS = { s: 1_000, m: 60_000, h: 3_600_000, d: DAY, w: 7 * DAY };

/** NaN if it is none that the page writes. The server reads more. @param {string | undefined} text */
export function instant(text = "") {
  const [, amount, unit = ""] = text.match(/^(\d{1,5})([smhdw])$/) ?? [];
  if (amount) return now() - Number(amount) * (UNITS[unit] ?? 0);
  if (!/^\d{4}-\d\d-\d\d/.test(text)) return Number.NaN;
  return Date.parse(/[T ][\d:.]+$/.test(text) ? `${text}Z` : text); // without a zone it is in UTC
}

/** The shortest text for a time. @param {string | number} time */
export const bound = (time) => iso(time).replace(".000Z", "Z").replace("T00:00:00Z", "");

/** @param {Period} period */
export function describe({ since, until }) {
  if (!since && !until) return "All time";
  if (since && !until && Object.hasOwn(RECENT, since)) return RECENT[since] ?? "";
  const [start, end] = [instant(since), instant(until)];
  if ((since && Number.isNaN(start)) || (until && Number.isNaN(end))) {
    return [since && `From ${since}`, until && `until ${until}`].filter(Boolean).join(" ");
  }
  const wholeDays = !(start % DAY) && !(end % DAY);
  if (!until) return `Since ${wholeDays ? day(start, true) : `${minute(start)} UTC`}`;
  if (!since) return `Before ${wholeDays ? day(end, true) : `${minute(end)} UTC`}`;
  if (!wholeDays) return `${minute(start)} to ${minute(end)} UTC`;
  const [first, last] = [day(start, true), day(end - 1, true)];
  return first === last ? first : `${first} to ${last}`;
}

/** For a file's name, which has to stay true tomorrow. @param {Period} period */
export function dated({ since, until }) {
  const [start, end] = [instant(since), until ? instant(until) - 1 : now()];
  const dates = [start, end].filter(Number.isFinite).map((time) => iso(time).slice(0, 10));
  return `${since ? "" : "up to "}${[...new Set(dates)].join(" to ")}`;
}

/**
 * @param {Period} period
 * @param {string} [without] What an address without a period means, if not all time.
 */
export function periodPicker(period, without) {
  const { since = "", until = "" } = period;
  const preset = !until && (!since || Object.hasOwn(RECENT, since));
  /** @type {[string, string][]} */
  const options = [...Object.entries(RECENT), ["", "All time"]];
  if (!preset) options.push(["chosen", describe(period)]);
  /** @param {string} value */
  const choose = (value) =>
    value !== "chosen" && go({ since: value, until: null, period: !value && without });
  /** @param {string} label @param {number} shown @param {(time: number) => object} change */
  const date = (label, shown, change) => {
    /** @param {{ target: HTMLInputElement }} event */
    const onchange = ({ target }) => {
      // A year that is being typed passes through 0002 and 0020.
      if (target.validity.valid)
        go({ since, until, period: without, ...change(target.valueAsNumber) });
    };
    const value = Number.isFinite(shown) && iso(shown).slice(0, 10);
    const given = { type: "date", "aria-label": label, min: "1970-01-01", max: "9999-12-30" };
    return el("input", { ...given, value, onchange });
  };
  /** @param {number} time */
  const typed = (time) => !Number.isNaN(time) && bound(time);
  return el(
    "div.period",
    { role: "group", "aria-label": "Period, in UTC" },
    select("Period", options, preset ? since : "chosen", choose),
    date("First day", instant(since), (time) => ({ since: typed(time) })),
    el("span.faint", {}, "to"),
    date("Last day", instant(until) - 1, (time) => ({ until: typed(time + DAY) })),
  );
}

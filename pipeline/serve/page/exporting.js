// Saves what is on the screen, under a name that says what it is.

import { asRefusal, now, send } from "./api.js";
import { pathOf, patienceFor } from "./asking.js";
import { el, plain } from "./dom.js";
import { completeThrough } from "./freshness.js";
import { slotsOf, state, update } from "./state.js";
import { moment } from "./words.js";

/** @import { Fields } from "./place.js" */
/** @import { Question, State } from "./state.js" */

/**
 * @typedef {object} Exported
 * @property {(string | null | undefined | false)[]} name Its words.
 * @property {Question} question
 * @property {(keyof typeof FORMATS)[]} formats
 * @property {string} [part] What that question's answer is, if it is not all of the screen.
 * @property {Fields} [fields] Where they differ from those that the screen asked with.
 */

const FORMATS = {
  csv: ["CSV", "csv"],
  json: ["JSON", "json"],
  svg: ["Picture (SVG)", "svg"],
  mermaid: ["Mermaid", "mmd"],
  prov: ["PROV-JSON", "prov.json"],
};
const MOST_ROWS = 10_000;
const NAME_CHARACTERS = 100;
const REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'";

/** @param {Exported | false | undefined} exported */
export function exportMenu(exported) {
  const slot = exported ? state.slots[exported.question] : undefined;
  if (!exported || !slot?.answer) return null;
  /** @param {string} label @param {() => unknown} onclick */
  const item = (label, onclick) => el("button", { onclick }, label);
  const paged = slot.fields.cursor || ("next_cursor" in slot.answer && slot.answer.next_cursor);
  const whole = { ...exported, fields: { cursor: null, limit: MOST_ROWS } };
  return el(
    "details.menu",
    { name: "menu" },
    el("summary.button", {}, "Export"),
    el(
      "div.box",
      {},
      item("Report (HTML)", () => save(exported.name, "html", report())),
      item("Print, or save as PDF", () => print()),
      exported.formats.map((format) =>
        item([FORMATS[format][0], exported.part].filter(Boolean).join(" of "), () =>
          download(exported, format),
        ),
      ),
      paged && item("CSV of all pages, up to 10,000 rows", () => download(whole, "csv")),
    ),
  );
}

/** On paper it stands in for the header. @param {State} of */
export function provenance(of) {
  const made = Math.max(...slotsOf(of).map((slot) => slot.askedAt ?? 0)) || now();
  const tenant = `Tenant ${of.session?.tenant_id}.`;
  const read = Number.isFinite(made) ? `Read at ${moment(made)}.` : "";
  return el("p.provenance", {}, `${tenant} ${read} ${completeThrough(of)}`);
}

/** @param {Exported} exported @param {keyof typeof FORMATS} format */
async function download(exported, format) {
  const { question } = exported;
  const fields = { ...state.slots[question]?.fields, ...exported.fields, format };
  const { session } = state;
  const file = await send(pathOf(question), fields, patienceFor(question)).catch(asRefusal);
  if (state.session !== session) return; // it is not for whoever has signed in since
  if (file instanceof Blob)
    save([...exported.name, exported.part], FORMATS[format][1] ?? format, file);
  else update({ trouble: `Nothing was exported. ${file.message}` });
}

/** @param {Exported["name"]} about @param {string} suffix @param {Blob} file */
function save(about, suffix, file) {
  const said = [state.session?.tenant_id, ...about].filter(Boolean).join(" ");
  const words = said.match(/[\p{L}\p{M}\p{N}_]+/gu) ?? [];
  const name = [...words.join("-")].slice(0, NAME_CHARACTERS).join("");
  const href = URL.createObjectURL(file);
  el("a", { href, download: `${name}.${suffix}` }).click();
  URL.revokeObjectURL(href);
}

/** The screen as one file that has no script and needs no other. */
function report() {
  const copy = document.implementation.createHTMLDocument(plain(document.title));
  copy.documentElement.lang = "en";
  const rules = [...document.styleSheets].flatMap((sheet) => [...sheet.cssRules]);
  // What the page looks like on paper, the report looks like everywhere.
  const style = rules
    .map((rule) => rule.cssText.replace(/^@media print/, "@media all"))
    .filter((rule) => !rule.startsWith("@media screen"));
  for (const part of document.querySelectorAll("#notices, main")) {
    copy.body.append(copy.importNode(part, true));
  }
  for (const control of copy.querySelectorAll(".control, button")) control.remove();
  for (const link of copy.querySelectorAll("a")) link.removeAttribute("href");
  for (const list of copy.querySelectorAll("details")) list.open = true;
  const head = `<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="${REPORT_POLICY}">`;
  const parts = [
    head,
    copy.head.innerHTML,
    `<style>${style.join("\n")}</style>`,
    copy.body.outerHTML,
  ];
  return new Blob(parts, { type: "text/html" });
}

/** @type {HTMLDetailsElement[]} */
let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = [...document.querySelectorAll("details")].filter((one) => !one.open);
  for (const list of unfolded) list.open = true;
});
addEventListener("afterprint", () => {
  for (const list of unfolded) list.open = false;
});

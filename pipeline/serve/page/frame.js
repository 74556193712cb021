// What surrounds every screen: the header, the notices and the title.

import { catchUp, WAIT_SECONDS } from "./asking.js";
import { el, plain } from "./dom.js";
import { exportMenu, provenance } from "./exporting.js";
import { freshness, isLate } from "./freshness.js";
import { notices } from "./notices.js";
import { loading } from "./parts/pieces.js";
import { linkTo, pick } from "./place.js";
import { SECTIONS, screenAt } from "./screens.js";
import { forget, signIn, signOut } from "./session.js";
import { slotsOf } from "./state.js";

/** @import { Child } from "./dom.js" */
/** @import { State } from "./state.js" */

const DATED = ["overview", "flows", "violations", "failures"];

/** @param {State} state @returns {{ page: HTMLElement, title: string }} */
export function frame(state) {
  /** @param {string} key @param {Child[]} content */
  const page = (key, ...content) =>
    el(
      "div",
      { id: "page" },
      el("div.top", {}, header(state), el("section", { "aria-label": "Notices" }, notices(state))),
      el("main", { class: `${key}${isLate(state) ? " stale" : ""}`, "data-key": key }, ...content),
    );
  if (state.refusal !== null)
    return { page: page("of-entry", signInForm(state)), title: "Lineage" };
  if (!state.session) {
    const words = state.trouble ? "Trying again…" : "Signing in…";
    const heading = el("h1.unseen", { tabindex: -1 }, "Lineage");
    return { page: page("of-start", heading, loading(words)), title: "Lineage" };
  }
  const screen = screenAt(state.place);
  const shown = screen.show(state);
  const heading = el(
    "div.heading",
    {},
    el(
      "div.titles",
      {},
      el("div.line", {}, shown.back, el("h1", { tabindex: -1 }, shown.title)),
      el("div.lead", {}, shown.lead),
    ),
    el("div.tools.control", {}, shown.tools, exportMenu(shown.exported)),
  );
  return {
    page: page(`of-${screen.name}`, heading, shown.body, provenance(state)),
    title: plain(`${shown.title} · Lineage`),
  };
}

/** @param {State} state */
function header(state) {
  const current = screenAt(state.place).section;
  const tabs = Object.entries(SECTIONS).map(([section, name]) => {
    // Another tab leads to where it was left, and the current one to its list.
    const list = section === "flows" ? state.left.list : undefined;
    const period = DATED.includes(section) ? pick(state.place, "since", "until") : {};
    const href =
      (section === current ? list : state.left[section]) || linkTo({ view: section, ...period });
    return el("a", { href, "aria-current": section === current && "page" }, name);
  });
  const busy = state.catchingUp || slotsOf(state).some((slot) => slot.loading);
  const toMain = () => document.querySelector("h1")?.focus();
  const leave = () => {
    forget();
    signOut("");
  };
  return el(
    "header",
    { class: busy && "busy" },
    state.session && el("button.skip", { onclick: toMain }, "Skip to the content"),
    el("span.brand", {}, el("img", { src: "icon.svg", alt: true }), el("span", {}, "Lineage")),
    state.session && el("nav", { "aria-label": "Sections" }, tabs),
    el("div.fresh", {}, state.session && [freshnessWords(state), catchUpButton(state)]),
    el(
      "div.account",
      {},
      state.session && el("span.tenant", { title: "Your tenant" }, state.session.tenant_id),
      el(
        "button.quiet",
        { onclick: switchTheme, "aria-label": "Light / dark", title: "Light / dark" },
        el("span.moon"),
      ),
      state.refusal === null && el("button.quiet", { onclick: leave }, "Sign out"),
    ),
  );
}

/** @param {State} state */
export function freshnessWords(state) {
  const { tone, words, exact } = freshness(state);
  return el("span", { id: "freshness", class: tone, title: exact }, words);
}

/** @param {State} state */
function catchUpButton({ catchingUp }) {
  const title = `Wait up to ${WAIT_SECONDS} s until all committed rows are in, and ask again`;
  const given = { onclick: catchUp, title, "aria-disabled": catchingUp && "true" };
  return el("button", given, catchingUp ? "Waiting…" : "Catch up");
}

/** @param {State} state */
function signInForm(state) {
  /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
  const submit = (event) => {
    event.preventDefault();
    signIn(String(new FormData(event.currentTarget).get("token")), true);
  };
  return el(
    "form.box",
    { onsubmit: submit },
    el("h1", {}, "Sign in"),
    el(
      "label",
      { for: "token" },
      "An auditor's token, from ",
      el("code", {}, "lineage token create"),
    ),
    el("input", {
      id: "token",
      name: "token",
      type: "password",
      autocomplete: "off",
      required: true,
      autofocus: true,
    }),
    el("p.failure.toned", { id: "refusal", role: "alert" }, state.refusal),
    el("button.primary", {}, "Sign in"),
  );
}

/** @param {string | undefined} theme */
export function setTheme(theme) {
  if (!theme) return;
  localStorage.theme = theme;
  document.documentElement.style.colorScheme = theme;
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((localStorage.theme ?? system) === "dark" ? "light" : "dark");
}

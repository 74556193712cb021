// Controls only change the address. The address decides what is asked, and the state what is shown.

import { follow, keepCurrent } from "./asking.js";
import { morph } from "./dom.js";
import { frame, freshnessWords, setTheme } from "./frame.js";
import { linkTo, readPlace } from "./place.js";
import { screenAt } from "./screens.js";
import { claimAddress, retrySignIn, signIn } from "./session.js";
import { onChange, slotsOf, state } from "./state.js";

const POINTER_REST = 3_000;
const OPEN_MENU = "details[name=menu][open]";

/** @param {string} selector @returns {HTMLElement | null} */
const find = (selector) => document.querySelector(selector);

/** @type {Map<string, number>} */
const scrolled = new Map();
let [arriving, pointedAt] = [false, 0];

function render() {
  const focused = document.activeElement;
  const inStory = focused?.closest(".story");
  const { page, title } = frame(state);
  morph(find("#page") ?? page, page);
  document.title = title;
  if (!focused?.isConnected) {
    const next = find("#token") ?? (inStory && find(".story")) ?? find("h1");
    next?.focus({ preventScroll: true });
  }
  if (arriving && !slotsOf(state).some((slot) => slot.loading)) {
    arriving = false;
    arrive();
  }
}

/** Back returns to the same spot of a list, and a flow keeps its selection in view. */
function arrive() {
  const [list, row] = [find(".timeline"), find(".timeline [aria-current]")];
  const top = list && row ? row.offsetTop - list.scrollTop : 0;
  if (list && row && (top < row.offsetHeight || top > list.clientHeight - row.offsetHeight)) {
    list.scrollTop = row.offsetTop - list.clientHeight / 2;
  }
  if (!find(".split")) scrollTo(0, scrolled.get(location.hash) ?? 0);
}

function navigate() {
  claimAddress();
  const { token, ...place } = readPlace();
  if (token) {
    history.replaceState(history.state, "", linkTo(place));
    return signIn(token);
  }
  const screen = screenAt(place);
  if (screen !== screenAt(state.place) || place.flow !== state.place.flow) scrollTo(0, 0);
  const left = { ...state.left, [screen.section]: location.hash };
  if (screen.name === "flows" && !place.against) left.list = location.hash;
  if (!["flow", "compare"].includes(screen.name) && !place.against) left.last = location.hash;
  // The answers of another screen are to another question, even where they share a name.
  const slots = screen === screenAt(state.place) ? state.slots : {};
  arriving = true;
  follow({ place, left, slots, trouble: state.session ? "" : state.trouble });
  find("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function tick() {
  if (document.hidden) return;
  const shown = find("#freshness");
  if (shown) morph(shown, freshnessWords(state));
  retrySignIn();
  // Rows that move while someone aims at one would be clicked by mistake.
  if (!find("tbody:hover") || performance.now() - pointedAt > POINTER_REST) keepCurrent();
}

/** @param {KeyboardEvent} event */
function press(event) {
  const menu = find(OPEN_MENU);
  if (event.key === "Escape" && menu) {
    menu.removeAttribute("open");
    return menu.querySelector("summary")?.focus();
  }
  const typing = event.target instanceof Element && event.target.matches("input, select");
  if (typing || event.ctrlKey || event.metaKey || !state.session) return;
  if (event.key === "Escape") find(".kicker a")?.click();
  if (event.key === "/") {
    event.preventDefault();
    if (!find("#search")) {
      history.pushState(null, "", state.left.list ?? linkTo({ view: "flows" }));
      navigate();
    }
    find("#search")?.focus();
  }
}

addEventListener("hashchange", navigate);
addEventListener("keydown", press);
addEventListener("pointermove", () => {
  pointedAt = performance.now();
});
addEventListener("scroll", () => arriving || scrolled.set(location.hash, scrollY));
addEventListener("click", ({ target }) => {
  const menu = find(OPEN_MENU);
  if (target instanceof Element && (!menu?.contains(target) || target.closest(".menu button"))) {
    menu?.removeAttribute("open");
  }
});
document.addEventListener("visibilitychange", tick);
history.scrollRestoration = "manual";
setInterval(tick, 1_000);
setTheme(localStorage.theme);
onChange(render);
if (readPlace().token) navigate();
else signIn();

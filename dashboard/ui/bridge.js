// What the pages' HTML cannot do by itself: follow links without a reload, report presses, choose where to scroll, fit
// tables to their room, and keep the reader's place when a page is drawn again.

const scrolls = new Map(); // by address, so that Back returns to the same place
let drawn = null; // the view on the screen
let arrival = "link"; // how the view that is on its way was reached: "link", "stay" or "history"
let waiting = null; // a press for the view that is on its way
const folds = new Map(); // by `place`: whether the reader left it open
const restored = new WeakSet(); // folds on the screen
let focused = null; // the box or link that the keyboard was last in
const widths = new WeakMap(); // by table: the room that it was fitted to
// Each step of a table, and the columns that no longer stand beside the first.
const FITS = [["under", ".prose, .half"], ["under lean", ".prose, .half, .lesser"], ["under lean stacked", "th"]];

const scroller = () => document.querySelector('[data-testid="stMain"]');
const address = () => location.pathname + location.search;

// Counted within its round, so that it holds while the conversation grows.
function place(fold) {
  const part = (each) => each.closest(".ct [id]");
  const alike = [...(part(fold) ?? document).querySelectorAll(".ct details")].filter((each) => part(each) === part(fold));
  return `${address()} ${part(fold)?.id} ${alike.indexOf(fold)}`;
}

// Streamlit replaces a block of HTML whole, and a box whose value has changed.
function restore() {
  for (const fold of document.querySelectorAll(".ct details")) {
    if (folds.size && !restored.has(fold)) fold.open = folds.get(place(fold)) ?? fold.open;
    restored.add(fold);
  }
  if (!focused || focused.isConnected || document.activeElement !== document.body) return;
  const name = focused.matches("a") ? "href" : "aria-label";
  const twin = `${focused.tagName}[${name}="${CSS.escape(focused.getAttribute(name))}"]`;
  document.querySelector(twin)?.focus({ preventScroll: true });
}

// Takes the steps that markup.table describes. A style sheet cannot tell whether a table's content fits.
function fit(sheet) {
  widths.set(sheet, sheet.clientWidth);
  delete sheet.dataset.fit;
  for (const [steps, gone] of FITS) {
    if (sheet.scrollWidth <= sheet.clientWidth && sheet.firstChild.scrollWidth <= sheet.clientWidth) return;
    sheet.dataset.fit = steps;
    sheet.style.setProperty("--others", sheet.querySelectorAll(`th:not(:first-child, ${gone})`).length || 1);
  }
}

function fitTables(all) {
  for (const sheet of document.querySelectorAll(".ct .sheet")) {
    if (all || widths.get(sheet) !== sheet.clientWidth) fit(sheet);
  }
}

function reveal(element, always) {
  for (let fold = element.closest("details"); fold; fold = fold.parentElement.closest("details")) {
    folds.set(place(fold), (fold.open = true));
  }
  if (always || element.getBoundingClientRect().bottom > innerHeight) element.scrollIntoView({ block: "center" });
}

// A dialog stands outside the element that has the theme's color-scheme.
function tint() {
  const dialog = document.querySelector("[role=dialog]");
  if (dialog) dialog.style.colorScheme = getComputedStyle(scroller()).colorScheme;
}

function settle(press) {
  tint();
  restore();
  fitTables(false);
  const view = document.querySelector("[data-view]")?.dataset.view;
  if (view === undefined || view === drawn) return;
  const [how, back] = [arrival, scrolls.get(address())];
  if (waiting?.at === address()) press(waiting.action);
  [drawn, arrival, waiting] = [view, "stay", null];
  // Streamlit removes the last view's elements a moment after it has drawn the new ones.
  setTimeout(() => {
    if (how === "stay") return;
    if (how === "history" && back !== undefined) return scroller().scrollTo(0, back);
    scroller().scrollTo(0, 0);
    const target = document.getElementById(location.hash.slice(1)) ?? document.querySelector("[data-open]");
    if (target) reveal(target, false);
  }, 80);
}

function follow(href, stay) {
  const url = new URL(href, location.href);
  const target = url.pathname === location.pathname && document.getElementById(url.hash.slice(1));
  if (target) return reveal(target, true);
  if (url.href === location.href) return;
  scrolls.set(address(), scroller().scrollTop);
  history.pushState({}, "", url);
  dispatchEvent(new PopStateEvent("popstate")); // Streamlit takes this for Forward, and draws the new address
  arrival = stay ? "stay" : "link";
}

// For parts.css. Streamlit mounts this script anew for each page, and may draw the page first.
function countListeners(change) {
  const { dataset } = document.documentElement;
  const count = Number(dataset.listeners ?? 0) + change;
  if (count) dataset.listeners = count;
  else delete dataset.listeners;
}

export default function ({ setTriggerValue }) {
  const press = (action) => setTriggerValue("action", action);

  function click(event) {
    const inside = event.target.closest?.(".ct") && event.target;
    if (!inside || event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    const button = inside.closest("[data-action]");
    if (button) {
      const { action, to } = button.dataset;
      if (!to) return press(action);
      follow(to, false);
      waiting = { action, at: address() };
      return;
    }
    const fold = inside.closest("summary")?.parentElement;
    if (fold) folds.set(place(fold), !fold.open);
    const row = getSelection().isCollapsed && !fold && inside.closest("tbody tr");
    const link = inside.closest("a[href]") ?? (row && row.querySelector("a[href]"));
    if (!link) return;
    event.preventDefault();
    follow(link.href, "stay" in link.dataset);
  }

  function key(event) {
    if (event.altKey || event.ctrlKey || event.metaKey || event.target.closest("input, textarea, [role=dialog]")) return;
    const link = { ArrowLeft: ":first-child", ArrowRight: ":last-child" }[event.key];
    if (link) document.querySelector(`.stepper .pager > a${link}`)?.click();
  }

  const listening = new AbortController();
  document.addEventListener("click", click, { signal: listening.signal });
  document.addEventListener("keydown", key, { signal: listening.signal });
  document.addEventListener("focusin", ({ target }) => (focused = target), { signal: listening.signal });
  document.addEventListener("pointerdown", ({ target }) => (focused = target.closest("input")), { signal: listening.signal });
  addEventListener("popstate", () => (arrival = "history"), { signal: listening.signal });
  addEventListener("resize", () => fitTables(false), { signal: listening.signal });
  document.addEventListener("toggle", () => fitTables(false), { capture: true, signal: listening.signal });
  document.fonts.addEventListener("loadingdone", () => fitTables(true), { signal: listening.signal });
  const observer = new MutationObserver(() => settle(press));
  observer.observe(document.body, { childList: true, subtree: true });
  settle(press);
  countListeners(+1);
  return () => {
    countListeners(-1);
    listening.abort();
    observer.disconnect();
  };
}

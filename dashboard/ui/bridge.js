// What the pages' HTML cannot do by itself: follow links without a reload, report presses, choose where to scroll, fit
// tables to their room, and keep the reader's place and theme.

// All that this script knows of Streamlit beyond its public API, besides that it draws the address on `popstate`.
// pyproject.toml caps Streamlit's version for these.
const SCROLLER = '[data-testid="stMain"]';
const DOWNLOAD = '[data-testid="stDownloadButton"] button';
const themeKey = (path) => `stActiveTheme-${path}-v2`; // in localStorage, by the path that the tab was loaded at

const ADDRESS_BOX = '[class*="st-key-address-"] input'; // see query_params.py
// Each step of a table, and the columns that no longer stand beside the first.
const FITS = [["under", ".prose, .half"], ["under lean", ".prose, .half, .lesser"], ["under lean stacked", "th"]];
const OWN_THEME = themeKey(new URL(performance.getEntriesByType("navigation")[0].name).pathname);

const scrolls = new Map(); // by address, so that Back returns to the same place
let drawn = null; // the view on the screen
let arrival = "link"; // how the view that is on its way was reached: "link", "stay" or "history"
let waiting = null; // a press for the view that is on its way
const folds = new Map(); // by `place`: whether the reader left it open
const restored = new WeakSet(); // folds on the screen
let focused = null; // the box or link that the keyboard was last in
const widths = new WeakMap(); // by table: the room that it was fitted to
let edited = null; // the box of the address that was last entered, and the value that it had
let theme = localStorage.getItem(OWN_THEME);

const scroller = () => document.querySelector(SCROLLER);
const address = () => location.pathname + location.search;

// Counted within its round, so that it holds while the conversation grows, and on whichever page the round stands.
function place(fold) {
  const part = (each) => each.closest(".ct [id]");
  const alike = [...(part(fold) ?? document).querySelectorAll(".ct details")].filter((each) => part(each) === part(fold));
  const view = new URLSearchParams(location.search);
  for (const name of ["page", "raw"]) view.delete(name);
  return `${location.pathname}?${view} ${part(fold)?.id} ${alike.indexOf(fold)}`;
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

function shareTheme(paths) {
  const chosen = localStorage.getItem(OWN_THEME);
  if (chosen && chosen !== theme) for (const path of paths) localStorage.setItem(themeKey(path), chosen);
  theme = chosen;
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

const isUnsent = (edit) => edit?.box.isConnected && edit.box.value !== edit.was;

// A box sends its value when it is left, and the server then writes that into the address, wherever the reader is by
// then. So a click waits until that view is drawn. `act` is given the values that have changed.
function afterEdit(act) {
  if (!isUnsent(edited)) return act([]);
  const [edit, view, before] = [edited, drawn, new URLSearchParams(location.search)];
  edit.box.blur();
  const look = () => {
    if (isUnsent(edit) || (!edit.box.isConnected && drawn === view)) return requestAnimationFrame(look);
    const after = new URLSearchParams(location.search);
    const names = [...before.keys(), ...after.keys()].filter((name) => before.get(name) !== after.get(name));
    act(names.map((name) => [name, after.get(name)]));
  };
  look();
}

// A link to another view of this page was written before the changes.
function withChanges(href, changes) {
  const url = new URL(href, location.href);
  for (const [name, value] of url.pathname === location.pathname ? changes : []) {
    if (value === null) url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  return url;
}

// For parts.css. Streamlit mounts this script anew for each page, and may draw the page first.
function countListeners(change) {
  const { dataset } = document.documentElement;
  const count = Number(dataset.listeners ?? 0) + change;
  if (count) dataset.listeners = count;
  else delete dataset.listeners;
}

export default function ({ data: paths, setTriggerValue }) {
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
    const [href, stay] = [link.href, "stay" in link.dataset];
    afterEdit((changes) => follow(withChanges(href, changes), stay));
  }

  // Until the click, the box is not left, so the rows do not change under the pointer.
  function hold(event) {
    if (isUnsent(edited) && event.target.closest?.(`.ct a[href], .ct tbody tr, ${DOWNLOAD}`)) event.preventDefault();
  }

  function download(event) {
    const button = event.target.closest?.(DOWNLOAD);
    if (!button || !isUnsent(edited)) return;
    event.stopPropagation();
    const index = [...document.querySelectorAll(DOWNLOAD)].indexOf(button);
    afterEdit(() => document.querySelectorAll(DOWNLOAD)[index]?.click());
  }

  function enter({ target }) {
    focused = target;
    if (target.matches(ADDRESS_BOX) && target !== edited?.box) edited = { box: target, was: target.value };
  }

  function key(event) {
    if (event.altKey || event.ctrlKey || event.metaKey || event.target.closest("input, textarea, [role=dialog]")) return;
    const link = { ArrowLeft: ":first-child", ArrowRight: ":last-child" }[event.key];
    if (link) document.querySelector(`.stepper .pager > a${link}`)?.click();
  }

  const listening = new AbortController();
  const on = (target, type, listener, capture) =>
    target.addEventListener(type, listener, { capture, signal: listening.signal });
  on(document, "click", click);
  on(document, "click", download, true);
  on(document, "mousedown", hold, true);
  on(document, "keydown", key);
  on(document, "focusin", enter, true);
  on(document, "pointerdown", ({ target }) => (focused = target.closest("input")));
  on(document, "toggle", () => fitTables(false), true);
  on(document.fonts, "loadingdone", () => fitTables(true));
  on(window, "resize", () => fitTables(false));
  on(window, "popstate", () => (arrival = "history"));
  on(window, "pagehide", () => shareTheme(paths));
  const observer = new MutationObserver(() => {
    shareTheme(paths);
    settle(press);
  });
  observer.observe(document.body, { childList: true, subtree: true });
  settle(press);
  countListeners(+1);
  return () => {
    countListeners(-1);
    listening.abort();
    observer.disconnect();
  };
}

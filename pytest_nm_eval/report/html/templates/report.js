// The page can be read without this script, which only hides and shows parts of it.
// The address holds the filters, the open case and a place in it, as in #lang=go&case=ID&at=c1-g0,
// and `show` displays that.
"use strict";

const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const fields = () => all("#filters [name]");
const shownOpeners = () => all(".grid:not([hidden]) tr:not([hidden]) [data-opens]");
const usualValue = (field) => field.querySelector("[selected]")?.value ?? "";

// A link to a place in a case is a plain #ID, so that it also works without this script.
function address(hash = location.hash) {
  const at = hash.slice(1);
  const article = byId(at)?.parentElement.closest(".case");
  if (article) return new URLSearchParams({ case: article.dataset.case, at });
  return new URLSearchParams(at.includes("=") ? at : "");
}

function go(changes, { push = false } = {}) {
  const next = address();
  next.delete("at");
  for (const [name, value] of Object.entries(changes)) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  const url = next.size ? `#${next}` : location.href.split("#")[0];
  if (push) history.pushState({ fromPage: true }, "", url);
  else history.replaceState(history.state, "", url);
  show();
}

function show() {
  const chosen = address();
  for (const field of fields()) {
    const value = chosen.get(field.name) ?? usualValue(field);
    if (field.value !== value) field.value = value;
    if (field.selectedIndex === -1) field.value = usualValue(field);
  }
  filter();
  const article = all(".case").find((own) => own.dataset.case === chosen.get("case"));
  const unknown = byId("unknown-case");
  unknown.hidden = !chosen.has("case") || article !== undefined;
  unknown.textContent = unknown.hidden ? "" : `This report has no case "${chosen.get("case")}".`;
  showCase(article);
  const place = byId(chosen.get("at"));
  if (!unknown.hidden) unknown.scrollIntoView();
  else if (article?.contains(place)) jumpTo(place);
}

function jumpTo(target) {
  target.scrollIntoView({ block: target.matches("mark") ? "center" : "start" });
  target.focus({ preventScroll: true });
}

function passes(row, { name, value }) {
  if (!value || name === "grader") return true;
  if (name === "search") return row.dataset.case.toLowerCase().includes(value.trim().toLowerCase());
  return row.dataset[name]?.split("|").includes(value);
}

function filter() {
  const chosen = fields();
  const grader = chosen.find((field) => field.name === "grader");
  for (const grid of all(".grid")) {
    grid.hidden = grader !== undefined && grader.value !== grid.dataset.grader;
    if (grid.hidden) continue;
    const rows = all("tbody tr", grid);
    for (const row of rows) row.hidden = !chosen.every((field) => passes(row, field));
    const count = rows.filter((row) => !row.hidden).length;
    byId("shown").textContent =
      `Showing ${count} of ${rows.length}. Open a case for its change, labels and findings.`;
  }
}

function showCase(article) {
  const viewer = byId("viewer");
  const before = viewer.querySelector(".case.current");
  if (before === (article ?? null)) return;
  before?.classList.remove("current");
  if (!article) {
    viewer.close();
    // After Previous and Next, the reader's place is at the case that was open last.
    if (document.activeElement.matches("body, [data-opens], #viewer *")) {
      shownOpeners().find((button) => button.dataset.opens === before.dataset.case)?.focus();
    }
    return;
  }
  article.classList.add("current");
  viewer.setAttribute("aria-label", `Case ${article.dataset.case}`);
  if (!viewer.open) {
    viewer.showModal();
    byId("close").focus();
  }
  viewer.scrollTop = 0;
}

function closeCase() {
  if (history.state?.fromPage) history.back();
  else go({ case: "" });
}

function step(by) {
  const ids = shownOpeners().map((button) => button.dataset.opens);
  const place = ids.indexOf(address().get("case"));
  if (ids.length) go({ case: ids.at(place < 0 ? Math.min(by, 0) : (place + by) % ids.length) });
}

function chooseFilters() {
  const chosen = (field) => (field.value === usualValue(field) ? "" : field.value);
  go({ ...Object.fromEntries(fields().map((field) => [field.name, chosen(field)])), case: "" });
}

// A link within the page must leave the filters in the address.
function follow(link) {
  const wanted = Object.fromEntries(address(link.hash));
  if (wanted.case) go(wanted, { push: !wanted.at });
  else jumpTo(byId(link.hash.slice(1)));
}

function storedTheme(theme) {
  try {
    if (theme) localStorage.setItem("nm-eval-theme", theme);
    return localStorage.getItem("nm-eval-theme");
  } catch {
    return theme; // some viewers of CI artifacts allow no storage
  }
}

function switchTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)").matches;
  const theme = root.dataset.theme || (dark ? "dark" : "light");
  root.dataset.theme = storedTheme(theme === "dark" ? "light" : "dark");
}

function onClick(event) {
  const { target } = event;
  const link = target.closest("a[href^='#']");
  const opener = target.closest(".grid tbody tr")?.querySelector("[data-opens]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    follow(link);
  } else if (opener) go({ case: opener.dataset.opens }, { push: true });
  else if (target.dataset.step) step(Number(target.dataset.step));
  else if (target.id === "close") closeCase();
  else if (target.id === "theme") switchTheme();
}

function start() {
  const filters = byId("filters");
  document.addEventListener("click", onClick);
  // Escape has closed it, and the address must follow.
  byId("viewer").addEventListener("close", ({ target }) => {
    if (!target.open && target.querySelector(".case.current")) closeCase();
  });
  filters.addEventListener("input", chooseFilters);
  filters.addEventListener("submit", (event) => event.preventDefault());
  // The fields still hold their old values while this event is handled.
  filters.addEventListener("reset", () => setTimeout(chooseFilters));
  addEventListener("popstate", show);
  show();
  const isFiltered = fields().some((field) => address().has(field.name));
  if (isFiltered && byId("unknown-case").hidden) byId("cases").scrollIntoView();
}

root.dataset.theme = storedTheme() ?? "";
root.classList.add("scripted");
document.addEventListener("DOMContentLoaded", start);

// The page is whole without this script, which only hides and shows parts of it.
"use strict";

const root = document.documentElement;
const filters = document.getElementById("filters");
const viewer = document.getElementById("viewer");
const grids = [...document.querySelectorAll(".grid")];
let opener = null;

const shownOpeners = () => [
  ...document.querySelectorAll(".grid:not([hidden]) tr:not([hidden]) [data-opens]"),
];

function passes(row, [name, value]) {
  if (!value || name === "grader") return true;
  if (name === "search") return row.dataset.case.toLowerCase().includes(value.trim().toLowerCase());
  if (name === "outcome") return row.dataset.outcome.split(" ").includes(value);
  return row.dataset[name] === value;
}

function filter() {
  const chosen = new FormData(filters);
  for (const grid of grids) {
    grid.hidden = chosen.has("grader") && chosen.get("grader") !== grid.dataset.grader;
    if (grid.hidden) continue;
    const rows = [...grid.querySelectorAll("tbody tr")];
    for (const row of rows) row.hidden = ![...chosen].every((choice) => passes(row, choice));
    const count = rows.filter((row) => !row.hidden).length;
    document.getElementById("shown").textContent =
      `Showing ${count} of ${rows.length}. Open a case for its change, gold and findings.`;
  }
}

function openCase(button) {
  viewer.querySelector(".case.current")?.classList.remove("current");
  const article = document.getElementById(button.dataset.opens);
  article.classList.add("current");
  viewer.setAttribute("aria-label", `Case ${article.dataset.case}`);
  opener = button;
  if (!viewer.open) {
    viewer.showModal();
    document.getElementById("close").focus();
  }
  viewer.scrollTop = 0;
}

function step(by) {
  const buttons = shownOpeners();
  openCase(buttons.at((buttons.indexOf(opener) + by) % buttons.length));
}

function switchTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)").matches;
  const theme = root.dataset.theme ?? (dark ? "dark" : "light");
  root.dataset.theme = theme === "dark" ? "light" : "dark";
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest(".grid tbody tr")?.querySelector("[data-opens]");
  if (button) openCase(button);
  else if (target.dataset.step) step(Number(target.dataset.step));
  else if (target.id === "close") viewer.close();
  else if (target.id === "theme") switchTheme();
});
viewer.addEventListener("close", () => opener.focus());
filters.addEventListener("input", filter);
filters.addEventListener("submit", (event) => event.preventDefault());
// The fields still hold their old values while this event is handled.
filters.addEventListener("reset", () => setTimeout(filter));

root.classList.add("scripted");
filter();

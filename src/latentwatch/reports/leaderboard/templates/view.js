// The address is the only state. Each action changes it and calls `renderView`, as do a reload and Back.
// The query has the filters, `sort=TABLE,DIRECTION,COLUMN`, and the panels that are `open` or `closed`
// against their default. The fragment is the element to scroll to, or the open dialog.
const filters = document.querySelector(".filters");
const fields = [...filters.querySelectorAll("[name]")];
const panels = [...document.querySelectorAll("details[id]")];
const rankings = panels.filter((panel) => panel.matches(".ranking"));
const initiallyOpenPanels = new Set(panels.filter((panel) => panel.open));
const sortableTables = new Map([...document.querySelectorAll("table.sortable")].map((table) => [getTableKey(table), table]));
let isTyping = false;

function getTableKey(table) {
  const container = table.closest("[id]");
  const index = [...container.querySelectorAll("table.sortable")].indexOf(table);
  return index ? `${container.id};${index}` : container.id;
}

function getColumnKey(header) {
  const groupRow = header.parentElement.previousElementSibling;
  const groups = [...(groupRow?.cells ?? [])].flatMap((cell) => Array(cell.colSpan).fill(cell.textContent));
  return `${groups[header.cellIndex] ?? ""} ${header.textContent}`.trim();
}

// Lower-case words without punctuation, so that "Linear probe" matches `linear-probe`.
function splitWords(text) {
  return text.toLowerCase().replace(/[′']/g, " prime ").match(/[\p{L}\p{N}]+/gu) ?? [];
}

function getTarget(url) {
  return document.getElementById(url.hash.slice(1));
}

function isFiltering() {
  return fields.some((field) => field.value.trim());
}

function isOpenByDefault(panel) {
  return initiallyOpenPanels.has(panel) || (isFiltering() && rankings.includes(panel));
}

function applyFilters() {
  const { model, protocol, verdict, detector } = Object.fromEntries(new FormData(filters));
  const words = splitWords(detector);
  const isMatch = (selected, actual) => !selected || selected === actual;
  for (const ranking of rankings) {
    const rows = [...ranking.querySelectorAll(":scope > .scroll tbody tr")];
    for (const row of rows) {
      const name = splitWords(row.dataset.detector ?? row.cells[0].textContent).join("");
      row.hidden = !isMatch(verdict, row.dataset.verdict) || !words.every((word) => name.includes(word));
    }
    const hasRows = rows.length ? rows.some((row) => !row.hidden) : !words.length && isMatch(verdict, "undefined");
    ranking.hidden = !(hasRows && isMatch(model, ranking.dataset.model) && isMatch(protocol, ranking.dataset.protocol));
    ranking.classList.toggle("filtered", Boolean(words.length || verdict));
  }
  const count = rankings.filter((ranking) => !ranking.hidden).length;
  const summary = count ? `${count} of ${rankings.length} table${rankings.length > 1 ? "s" : ""}` : "No detector matches.";
  filters.querySelector("output").value = isFiltering() ? summary : "";
}

// Returns whether every sort names a table and a column of this page.
function applySorts(sorts) {
  let appliedCount = 0;
  for (const [key, table] of sortableTables) {
    const [, direction, ...column] = sorts.find((sort) => sort.startsWith(`${key},`))?.split(",") ?? [];
    const header = listSortHeaders(table).find((cell) => getColumnKey(cell) === column.join(","));
    sortTable(table, header, direction === "descending");
    if (header) appliedCount++;
  }
  return appliedCount === sorts.length;
}

function renderView(url) {
  const query = url.searchParams;
  const target = getTarget(url);
  let isValid = applySorts(query.getAll("sort")) && Boolean(target || !url.hash);
  for (const field of fields) {
    const value = query.get(field.name) ?? "";
    if (field.value !== value) field.value = value;
    if (field.value !== value) [field.value, isValid] = ["", false];
  }
  applyFilters();
  for (const panel of panels) {
    panel.open = isOpenByDefault(panel) ? !query.has("closed", panel.id) : query.has("open", panel.id);
  }
  isValid &&= query.getAll("open").every((id) => document.getElementById(id));
  document.getElementById("stale-link").hidden = isValid;
  for (const dialog of document.querySelectorAll("dialog[open]")) if (dialog !== target) dialog.close();
  if (target?.matches("dialog:not([open])")) target.showModal();
}

function commitView(url, shouldReplace = false) {
  url.search = url.search.replace(/%(2C|2F|3A)/g, decodeURIComponent);
  renderView(url);
  history[shouldReplace || url.href === location.href ? "replaceState" : "pushState"](null, "", url);
  isTyping = false;
}

function createUrl(targetId) {
  return Object.assign(new URL(location.href), { hash: targetId });
}

function setPanelState(query, panel, isOpen) {
  for (const name of ["open", "closed"]) query.delete(name, panel.id);
  if (isOpen !== isOpenByDefault(panel)) query.append(isOpen ? "open" : "closed", panel.id);
}

// A link to a panel opens it, and clears the filters if they hide it.
function revealTarget(url, shouldReplace) {
  const target = getTarget(url);
  if (target?.matches("details")) {
    for (const field of target.hidden ? fields : []) {
      url.searchParams.delete(field.name);
      field.value = "";
    }
    setPanelState(url.searchParams, target, true);
  }
  commitView(url, shouldReplace);
}

function scrollToTarget() {
  const target = getTarget(location);
  const element = target?.matches("dialog") ? document.getElementById(target.dataset.panel) : target;
  (document.querySelector("#stale-link:not([hidden])") ?? element)?.scrollIntoView();
}

function loadView() {
  const url = new URL(location.href);
  renderView(url);
  if (getTarget(url)?.matches("details:is([hidden], :not([open]))")) revealTarget(url, true);
  isTyping = false;
}

filters.addEventListener("input", ({ target: field }) => {
  const url = createUrl("detectors");
  const isSearch = field.type === "search";
  if (field.value) url.searchParams.set(field.name, field.value);
  else url.searchParams.delete(field.name);
  for (const panel of rankings) for (const name of ["open", "closed"]) url.searchParams.delete(name, panel.id);
  commitView(url, isSearch && isTyping); // one history entry for each search, not for each key
  isTyping = isSearch;
});
filters.addEventListener("reset", (event) => {
  event.preventDefault();
  commitView(Object.assign(createUrl("detectors"), { search: "" }));
});
filters.addEventListener("submit", (event) => event.preventDefault());

document.addEventListener("sort", ({ target: table, detail: header }) => {
  const key = getTableKey(table);
  const url = createUrl(table.closest("[id]").id);
  for (const sort of url.searchParams.getAll("sort")) if (sort.startsWith(`${key},`)) url.searchParams.delete("sort", sort);
  url.searchParams.append("sort", [key, header.ariaSort, getColumnKey(header)].join(","));
  commitView(url);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  const panel = event.target.closest("details[id] > summary")?.parentElement;
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    revealTarget(createUrl(link.hash));
    const target = getTarget(location);
    if (!target || target.matches("dialog")) return;
    target.scrollIntoView();
    const focusable = target.querySelector(":scope > summary") ?? Object.assign(target, { tabIndex: -1 });
    focusable.focus({ preventScroll: true });
  } else if (panel) {
    event.preventDefault();
    const url = createUrl(panel.open ? "" : panel.id);
    setPanelState(url.searchParams, panel, !panel.open);
    commitView(url);
  }
});

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("close", () => {
    if (dialog.open || getTarget(location) !== dialog) return; // closed by `renderView`
    const panel = document.getElementById(dialog.dataset.panel);
    commitView(createUrl(panel.open && !panel.hidden ? panel.id : ""));
  });
  // A modal dialog alone lets Tab continue into the browser's toolbar.
  dialog.addEventListener("keydown", (event) => {
    const stops = [...dialog.querySelectorAll("a, button")];
    if (event.key !== "Tab") return;
    event.preventDefault();
    const index = stops.indexOf(event.target);
    stops.at(event.shiftKey ? Math.max(index, 0) - 1 : (index + 1) % stops.length).focus();
  });
}

addEventListener("popstate", loadView);
filters.hidden = false;
loadView();
scrollToTarget();

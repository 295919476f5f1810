// A cell's number, else its text; null for an empty or undefined cell, which always sorts last.
function getSortKey(cell) {
  const text = cell?.dataset.sort ?? cell?.querySelector("data")?.value ?? cell?.textContent.trim() ?? "";
  if (text === "" || text.startsWith("undefined")) return null;
  const number = Number(text.replace(/[,%]/g, ""));
  return Number.isNaN(number) ? text : number;
}

const originalRows = new Map([...document.querySelectorAll("table.sortable > tbody")].map((body) => [body, [...body.rows]]));

function listSortHeaders(table) {
  return [...table.querySelectorAll(":scope > thead > tr:last-child > th")].filter((header) => header.textContent.trim());
}

// Ties keep their original order, whatever was sorted before. Without a header, that order is restored.
function sortTable(table, header, isDescending) {
  const direction = isDescending ? "descending" : "ascending";
  if (header ? header.ariaSort === direction : !table.querySelector("[aria-sort]")) return;
  for (const cell of listSortHeaders(table)) cell.ariaSort = cell === header ? direction : null;
  for (const body of table.tBodies) {
    const keyedRows = originalRows.get(body).map((row) => [getSortKey(row.cells[header?.cellIndex]), row]);
    keyedRows.sort(([a], [b]) => {
      if (a === null || b === null) return (a === null) - (b === null);
      const isNumeric = typeof a === "number" && typeof b === "number";
      const order = isNumeric ? a - b : String(a).localeCompare(String(b), "en", { numeric: true });
      return isDescending ? -order : order;
    });
    body.append(...keyedRows.map(([, row]) => row));
  }
}

for (const table of document.querySelectorAll("table.sortable")) {
  for (const header of listSortHeaders(table)) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    button.addEventListener("click", () => {
      sortTable(table, header, header.ariaSort ? header.ariaSort === "ascending" : header.classList.contains("number"));
      table.dispatchEvent(new CustomEvent("sort", { bubbles: true, detail: header }));
    });
  }
}

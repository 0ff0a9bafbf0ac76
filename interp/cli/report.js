for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const descending = heading.getAttribute("aria-sort") !== "descending";
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows];
    const cell = (row) => row.cells[heading.cellIndex];
    const numeric = rows.some((row) => cell(row).dataset.order);
    const key = (row) => (numeric ? cell(row).dataset.order : cell(row).textContent);
    const order = (a, b) => (numeric ? key(a) - key(b) : key(a).localeCompare(key(b)));
    // Rows without a value stay at the end either way.
    rows.sort((a, b) => !key(a) - !key(b) || (descending ? order(b, a) : order(a, b)));
    for (const row of rows) body.append(row);
  });
}

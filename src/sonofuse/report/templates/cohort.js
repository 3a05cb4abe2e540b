// Sorting and filtering the table of cases.
const body = document.querySelector("tbody"), filters = document.getElementById("filters");
const order = new Intl.Collator(undefined, { numeric: true });

for (const header of document.querySelectorAll("th:has(button)"))
  header.querySelector("button").addEventListener("click", () => {
    const sign = header.ariaSort === "ascending" ? -1 : 1;
    const key = (row) => row.cells[header.cellIndex].dataset.key ?? row.cells[header.cellIndex].textContent;
    // Blank cells come last, either way.
    const compare = (a, b) => !a - !b || sign * (a - b || order.compare(a, b));
    body.append(...[...body.rows].sort((one, other) => compare(key(one), key(other))));
    for (const other of header.parentNode.cells) other.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";
  });

filters.addEventListener("input", () => {
  const words = filters.words.value.toLowerCase().split(/\s+/), outcome = filters.outcome.value;
  for (const row of body.rows)
    row.hidden = (outcome && row.className !== outcome) || !words.every((word) => row.textContent.toLowerCase().includes(word));
  filters.count.value = `${[...body.rows].filter((row) => !row.hidden).length} of ${body.rows.length} shown`;
});
filters.addEventListener("submit", (event) => event.preventDefault());

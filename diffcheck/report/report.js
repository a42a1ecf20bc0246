// Sorts, filters and opens the results. Each is one tbody: its cells, and then its details.
const table = document.querySelector("#results");
const results = [...table.tBodies];
const search = document.querySelector("#search");
const verdicts = [...document.querySelectorAll("#verdicts input")];
const texts = new Map(results.map((result) => [result, result.rows[0].textContent.toLowerCase()]));
const collator = new Intl.Collator("en", { numeric: true }); // so problem 9 comes before 10

function open(result, isOpen) {
  result.rows[1].hidden = !isOpen;
  result.querySelector("button").setAttribute("aria-expanded", isOpen);
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  const wanted = verdicts.filter((box) => box.checked).map((box) => box.value);
  for (const result of results) {
    const hasVerdict = !wanted.length || wanted.includes(result.dataset.verdict);
    result.hidden = !(hasVerdict && words.every((word) => texts.get(result).includes(word)));
  }
  const count = results.filter((result) => !result.hidden).length;
  document.querySelector("#count").textContent = `${count} of ${results.length} shown`;
}

function sort(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const order = (first, second) => {
    const [a, b] = [first, second].map((result) => result.rows[0].cells[heading.cellIndex]);
    return "key" in a.dataset ? a.dataset.key - b.dataset.key : collator.compare(a.textContent, b.textContent);
  };
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  table.append(...[...results].sort((a, b) => sign * order(a, b)));
}

function breakAtUnderscores(cell) {
  const words = cell.textContent.split(/(?<=[_/])/);
  cell.replaceChildren(...words.flatMap((word) => [word, document.createElement("wbr")]));
}

table.querySelectorAll(".name").forEach(breakAtUnderscores);
for (const result of results) {
  open(result, results.length <= 6);
  result.rows[0].addEventListener("click", () => {
    if (getSelection().isCollapsed) open(result, result.rows[1].hidden); // a name can be copied
  });
}
for (const heading of table.tHead.rows[0].cells) heading.addEventListener("click", () => sort(heading));
for (const control of [search, ...verdicts]) control.addEventListener("input", filter);
document.querySelector("#controls").hidden = false;
filter();

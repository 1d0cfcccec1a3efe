// Search, sort and page each table. Only one page of rows is ever in the document, so long tables stay quick.
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const asNumber = (cell) => parseFloat(cell.replace(/[<>,]/g, "").replace("infinity", "Infinity"));
const collator = new Intl.Collator(undefined, { numeric: true });

for (const section of document.querySelectorAll("section.table")) {
  const columns = JSON.parse(section.querySelector("script").textContent);
  const headings = [...section.querySelectorAll("th")];
  const [body, search, place] = ["tbody", "input", "output"].map((tag) => section.querySelector(tag));
  const turners = section.querySelectorAll("nav button");
  const size = Number(section.dataset.page);
  const everyRow = columns[0].map((_, i) => i);
  const named = columns.filter((_, j) => headings[j].className === "name");
  let order = everyRow, found = everyRow, first = 0, texts;

  const draw = () => {
    body.replaceChildren();
    for (const i of found.slice(first, first + size)) {
      const row = body.insertRow();
      columns.forEach((cells, j) => {
        Object.assign(row.insertCell(), { textContent: cells[i], className: headings[j].className });
      });
    }
    if (!place) return;
    const last = Math.min(first + size, found.length);
    const [from, to, all] = [first + 1, last, found.length].map((n) => n.toLocaleString("en"));
    place.textContent = found.length ? `${from} to ${to} of ${all}` : "No row matches.";
    turners[0].disabled = first === 0;
    turners[1].disabled = last === found.length;
  };

  const filter = () => {
    const words = folded(search?.value ?? "").split(/\s+/).filter(Boolean);
    if (words.length) texts ??= everyRow.map((i) => folded((named.length ? named : columns).map((cells) => cells[i]).join(" ")));
    found = order.filter((i) => words.every((word) => texts[i].includes(word)));
    first = 0;
    draw();
  };

  const sort = (heading, cells) => {
    const numeric = heading.className === "number";
    const down = heading.ariaSort ? heading.ariaSort === "ascending" : numeric;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = down ? "descending" : "ascending";
    const keys = numeric ? cells.map(asNumber) : cells;
    const blank = (i) => Number.isNaN(keys[i]) || keys[i] === "";
    const compare = numeric ? (a, b) => a - b : collator.compare;
    order = [...everyRow].sort((a, b) => blank(a) - blank(b) || (down ? -1 : 1) * compare(keys[a], keys[b]) || 0);
    filter();
  };

  headings.forEach((heading, j) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => sort(heading, columns[j]));
  });
  for (const button of turners) {
    button.addEventListener("click", () => {
      first += size * Number(button.dataset.step);
      draw();
    });
  }
  search?.addEventListener("input", filter);
  draw();
}

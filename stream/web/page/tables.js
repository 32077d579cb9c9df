// Tables that can be searched and sorted. None scrolls, as a number half out of view looks like another.

const [FOLDED_ROWS, MOST_ROWS] = [12, 2000];
const LEADING_NUMBER = /^(?:over |under |up to )?([-+]?\d[\d,.]*(?:e[-+]?\d+)?)(?:\s|$)/;
const byName = new Intl.Collator("en", { numeric: true }).compare;
const textOf = (cell) => cell?.textContent ?? String(cell || "");

/** Numbers by size, then words, then blanks. `direction` is 1 or -1. */
function sortedRows(rows, column, direction) {
  const keyed = rows.map((row) => {
    const text = textOf(row[column]);
    const number = Number(LEADING_NUMBER.exec(text)?.[1].replaceAll(",", ""));
    return { row, text, number, kind: !Number.isNaN(number) ? 0 : ["", "–"].includes(text) ? 2 : 1 };
  });
  return keyed.sort((a, b) => a.kind - b.kind || direction * (a.number - b.number || byName(a.text, b.text))).map(({ row }) => row);
}

/** What the reader has chosen of one table, which outlasts its rows. */
class Table {
  constructor(box, label, { searchable = true, pinned = 0 }) {
    Object.assign(this, { box, searchable, pinned, column: null, direction: 1, isOpen: false });
    this.search = Object.assign(el("input"), { type: "search", placeholder: "Search the table", ariaLabel: `Search: ${label}`, hidden: true, oninput: () => this.draw() });
    this.more = Object.assign(el("button"), { hidden: true, onclick: () => this.toggle() });
    [this.size, this.frame] = [el("small.soft.size"), el("div.frame")];
    this.frame.addEventListener("click", ({ target }) => target.matches("th button") && this.sortBy(target.parentNode.cellIndex));
    box.append(this.search, this.frame, el("div.foot", this.size, this.more));
    // In the next frame, since stacking changes the size that is being observed.
    new ResizeObserver(() => requestAnimationFrame(() => this.fit())).observe(box);
  }

  /** Ascending, then descending, then as it was given. */
  sortBy(column) {
    [this.column, this.direction] = column !== this.column ? [column, 1] : this.direction > 0 ? [column, -1] : [null, 1];
    this.draw();
    this.frame.querySelectorAll("th")[column].firstChild.focus();
  }

  toggle() {
    this.isOpen = !this.isOpen;
    this.draw();
    if (!this.isOpen) this.more.scrollIntoView({ block: "nearest" });
  }

  /** A table that is too wide has its rows stacked, and stays so until its box has another width. */
  fit() {
    const { frame } = this;
    if (this.width !== frame.clientWidth) frame.classList.remove("stacked");
    this.width = frame.clientWidth;
    if (frame.firstChild?.offsetWidth > this.width + 1) frame.classList.add("stacked");
  }

  draw() {
    const { headings, column, direction, pinned } = this;
    const [all, wanted] = [this.rows.slice(pinned), this.search.value.trim().toLowerCase()];
    let rows = wanted ? all.filter((row) => row.some((cell) => textOf(cell).toLowerCase().includes(wanted))) : all;
    if (column != null) rows = sortedRows(rows, column, direction);
    const isLong = rows.length > FOLDED_ROWS + 3;
    const limit = isLong && !this.isOpen ? FOLDED_ROWS : MOST_ROWS;
    const heading = (text, i) => {
      const order = i === column ? { "aria-sort": direction > 0 ? "ascending" : "descending" } : {};
      return text ? withAttributes(el("th", all.length > 1 ? el("button", text) : text), order) : el("td");
    };
    // A cell is copied, as the last drawing may hold it and change it.
    const cell = (content, i) => withAttributes(el("td", content?.cloneNode?.(true) ?? content), { "data-heading": textOf(headings[i]) });
    const lines = [...this.rows.slice(0, pinned), ...rows.slice(0, MOST_ROWS)].map((row) => el("tr", ...row.map(cell)));
    lines.slice(pinned + limit).forEach((line) => (line.hidden = !line.querySelector(".chosen")));
    fill(this.frame, el("table", el("thead", el("tr", ...headings.map(heading))), el("tbody", ...lines)));
    const shown = lines.filter((line) => !line.hidden).length - pinned;
    const total = wanted ? `${plural(rows.length, "row")} found among ${count(all.length)}` : plural(all.length, "row");
    fill(this.size, shown < rows.length ? `${count(shown)} of ${total}` : (wanted || all.length > 1) && total);
    fill(this.more, this.isOpen ? "Show fewer" : rows.length > MOST_ROWS ? `Show ${count(MOST_ROWS)}` : "Show all");
    [this.more.hidden, this.search.hidden] = [!isLong, !wanted && !(this.searchable && all.length > FOLDED_ROWS / 2)];
    this.box.classList.toggle("open", isLong && this.isOpen);
    this.fit();
  }
}

/** The place for a table. It may be `searchable: false`, and its first `pinned` rows stay on top. */
function scrollBox(kind, label, options = {}) {
  const box = withAttributes(el(`div.table.${kind}`), { role: "group", "aria-label": label });
  return Object.assign(box, { table: new Table(box, label, options) });
}

/** `cells` gives a row's texts or elements. A row with a `.chosen` element is never folded away. */
function fillTable(box, headings, rows, cells) {
  Object.assign(box.table, { headings, rows: rows.map(cells) }).draw();
}

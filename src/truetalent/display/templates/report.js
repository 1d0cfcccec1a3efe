// <data-table>: search, sort, turn and print a table. Only one page of rows is in the document, so long ones stay quick.
(() => {
  const collator = new Intl.Collator(undefined, { numeric: true });
  const count = (n) => n.toLocaleString("en");

  // Letters that are not a plain one with an accent, and the second spellings that some have in English.
  const PLAIN = { ø: "o", ł: "l", đ: "d", ð: "d", þ: "th", æ: "ae", œ: "oe", ß: "ss", ı: "i", ħ: "h", ŧ: "t", ə: "e", ς: "σ" };
  const SPELT_OUT = { ä: "ae", ö: "oe", ü: "ue", ø: "oe", å: "aa", đ: "dj" };
  const respelt = (text, letters) => text.replace(/[^\0-\x7f]/g, (letter) => letters[letter] ?? letter);
  const lower = (text) => text.normalize("NFKC").toLowerCase();

  /** The words of a text, without case, accents or punctuation, and with a space before each. */
  const folded = (text) =>
    ` ${respelt(lower(text).normalize("NFD").replace(/\p{M}/gu, ""), PLAIN)}`.replace(/(?:[^\p{L}\p{N}]|[ʻʼ])+/gu, " ");

  /** A test of a row's text. A word matches inside one of the row's, or from the start of one across several. */
  const matcher = (word) => {
    const letters = [...folded(word).replaceAll(" ", "")];
    if (!letters.length) return (row) => row.written.includes(word);
    const pattern = new RegExp(`${letters.join("")}| ${letters.join(" ?")}`, "u");
    return (row) => pattern.test(row.folded);
  };

  const searchable = (written) => {
    const spellings = new Set([lower(written), respelt(lower(written), SPELT_OUT)]);
    return { written, folded: [...spellings].map(folded).join(" |") };
  };

  class DataTable extends HTMLElement {
    connectedCallback() {
      if (!this.columns) this.#start();
      this.listening = new AbortController();
      const { signal } = this.listening;
      addEventListener("beforeprint", () => this.#draw(0, Number(this.dataset.print)), { signal });
      addEventListener("afterprint", () => this.#drawPage(), { signal });
      addEventListener("pageshow", () => this.#restore(), { signal });
      this.#restore();
    }

    disconnectedCallback() {
      this.listening.abort();
    }

    #start() {
      this.columns = JSON.parse(this.querySelector("script").textContent);
      this.headings = [...this.querySelectorAll("th")];
      this.search = this.querySelector("input");
      this.size = Number(this.dataset.page);
      this.rows = this.columns[0].cells.map((_, i) => i);
      const names = this.headings.map((heading) => heading.textContent);
      this.key = JSON.stringify([this.dataset.title, this.rows.length, names]);
      this.headings.forEach((heading, j) => {
        const button = Object.assign(document.createElement("button"), { type: "button" });
        button.append(...heading.childNodes);
        heading.append(button);
        heading.addEventListener("click", () => {
          const down = this.view.column === j ? !this.view.down : heading.className === "number";
          this.#change({ column: j, down, first: 0 });
        });
      });
      for (const button of this.querySelectorAll("nav button")) {
        button.addEventListener("click", () => this.#turn(Number(button.dataset.step)));
      }
      this.search?.addEventListener("input", () => this.#change({ query: this.search.value, first: 0 }));
    }

    // What the reader chose is kept with the history's entry, so Back and reload return to it.
    #restore() {
      this.#show(history.state?.tables?.[this.key] ?? { query: "", column: null, down: false, first: 0 });
      if (this.search) this.search.value = this.view.query;
    }

    #change(changes) {
      this.#show({ ...this.view, ...changes });
      history.replaceState({ ...history.state, tables: { ...history.state?.tables, [this.key]: this.view } }, "");
    }

    #show(view) {
      if (view.column !== this.view?.column || view.down !== this.view?.down) this.order = this.#sorted(view);
      this.view = view;
      this.found = this.#matching(view.query);
      this.headings.forEach((heading, j) => {
        heading.ariaSort = j !== view.column ? null : view.down ? "descending" : "ascending";
      });
      this.#drawPage();
    }

    /** Numbers and dates go by their ranks before rounding, and blanks go last either way. */
    #sorted({ column, down }) {
      if (column === null) return this.rows;
      const { cells, ranks } = this.columns[column];
      const compare = ranks ? (a, b) => ranks[a] - ranks[b] : (a, b) => collator.compare(cells[a], cells[b]);
      return [...this.rows].sort((a, b) => !cells[a] - !cells[b] || (down ? -1 : 1) * compare(a, b));
    }

    #matching(query) {
      const words = query.split(/[\s,]+/).filter(Boolean);
      const lettered = words.filter((word) => folded(word).trim());
      const tests = (lettered.length ? lettered : words).map(matcher);
      if (!tests.length) return this.order;
      const named = this.columns.filter((_, j) => this.headings[j].className === "name");
      const searched = named.length ? named : this.columns;
      this.texts ??= this.rows.map((i) => searchable(searched.map(({ cells }) => cells[i]).join(" ")));
      return this.order.filter((i) => tests.every((test) => test(this.texts[i])));
    }

    /** The reader lands on the new page's first row, with the focus on the buttons above it. */
    #turn(step) {
      this.#change({ first: this.view.first + step * this.size });
      const above = this.querySelector("nav");
      if (above.getBoundingClientRect().top < 0) this.scrollIntoView();
      const usable = [...above.querySelectorAll("button:enabled")];
      (usable.find((button) => Number(button.dataset.step) === step) ?? usable[0])?.focus({ preventScroll: true });
    }

    #drawPage() {
      this.#draw(this.view.first, this.size);
    }

    #draw(first, size) {
      const body = this.querySelector("tbody");
      const shown = this.found.slice(first, first + size);
      body.replaceChildren(...shown.map((i) => this.#row(i)));
      const last = first + shown.length;
      const matching = this.view.query.trim() ? ` matching “${this.view.query.trim()}”` : "";
      const place = `${count(first + 1)} to ${count(last)} of ${count(this.found.length)}${matching}`;
      for (const nav of this.querySelectorAll("nav")) {
        const [previous, next] = nav.querySelectorAll("button");
        nav.querySelector(".place").textContent = shown.length ? place : "No row matches.";
        previous.disabled = first === 0;
        next.disabled = last === this.found.length;
      }
    }

    #row(i) {
      const row = document.createElement("tr");
      this.columns.forEach(({ cells }, j) => {
        Object.assign(row.insertCell(), { textContent: cells[i], className: this.headings[j].className });
      });
      if (this.dataset.link) {
        const place = i < Number(this.dataset.gap) ? i : i + Number(this.dataset.hidden);
        const link = Object.assign(document.createElement("a"), { href: this.dataset.link + place });
        link.append(...row.cells[0].childNodes);
        row.cells[0].append(link);
      }
      return row;
    }
  }

  customElements.define("data-table", DataTable);
})();

// Pages are plain links and forms. This adds what they cannot do: take a file, wait for the worker, and copy.
(() => {
  const one = (selector, within = document) => within.querySelector(selector);
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const parsed = (html) => new DOMParser().parseFromString(html, "text/html");
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const GONE = "truetalent has stopped. Start it again, and use the new page that it opens.";
  const say = (place, text) => place.replaceChildren(element("p", { className: "error alone", role: "alert", textContent: text }));

  /** Ask until the work is done, showing its progress in `place`. Gives nothing if it was cancelled. */
  async function finished(address, place) {
    let cancelled = false, task;
    place.onclick = ({ target }) => {
      if (target.matches(".progress button")) cancelled = target.disabled = true;
    };
    try {
      while (!cancelled) {
        const response = await fetch(address);
        if (response.status !== 202) return response;
        const [shown, latest] = [place, parsed(await response.text())].map((within) => one(".progress", within));
        task = latest.dataset.task;
        if (!shown) place.replaceChildren(latest);
        else showProgress(shown, latest);
      }
      await fetch(`cancel?task=${task}`, { method: "POST" });
      const again = element("button", { type: "button", textContent: "Try again", onclick: () => location.reload() });
      one(".progress", place).replaceChildren(element("p", { role: "status", textContent: "Cancelled. Your choices are as you left them." }), again);
      again.focus();
    } catch {
      if (!leaving) say(place, GONE);
    }
  }

  /** In place, so that Cancel keeps the focus. */
  function showProgress(shown, latest) {
    for (const part of ["strong", "span"]) {
      if (one(part, shown).textContent !== one(part, latest).textContent) one(part, shown).textContent = one(part, latest).textContent;
    }
    if (one("progress", shown).position !== one("progress", latest).position) one("progress", shown).replaceWith(one("progress", latest));
  }

  async function complete() {
    const waiting = one("[data-wait]");
    if (waiting) {
      const response = await finished(location.href, waiting);
      if (!response) return;
      const page = parsed(await response.text());
      if (waiting.dataset.wait === "reload" || !one("#result", page)) return location.replace(response.url);
      document.title = page.title;
      // What the visitor has typed meanwhile stays as it is.
      const typedModel = edited.has("model") && one("#model");
      for (const part of ["h1", "#result"]) one(part).replaceWith(one(part, page));
      if (typedModel) one("#model")?.replaceWith(typedModel);
      if (one("#choices [aria-invalid]", page) || one("#opponent, #next", page)) renewChoices(one("#choices", page));
      fold();
      one("[aria-invalid]")?.focus();
    }
    for (const place of all("[data-load]")) {
      const response = await finished(place.dataset.load, place);
      if (!response) return;
      place.replaceChildren(...parsed(await response.text()).body.childNodes);
      place.removeAttribute("data-load");
    }
  }

  function renewChoices(choices) {
    for (const id of edited) {
      const [typed, fresh] = [document, choices].map((within) => one(`[name=${id}]:not([type=hidden])`, within));
      if (typed && fresh) fresh.replaceWith(typed);
    }
    one("#choices").replaceWith(choices);
  }

  async function download(link) {
    const place = one("#downloading");
    place.replaceChildren();
    const response = await finished(link.href, place);
    if (!response) return;
    const name = response.headers.get("content-disposition")?.split("''")[1];
    if (!name) return place.replaceChildren(...parsed(await response.text()).body.childNodes);
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download: decodeURIComponent(name) }).click();
    place.replaceChildren(element("p", { className: "hint", role: "status", textContent: `${decodeURIComponent(name)} is in your downloads.` }));
  }

  async function send(content, field, name) {
    const fail = (text) => {
      one("#sending").textContent = "";
      one(`#${field}-error`).textContent = text;
      one(`#${field}`).ariaInvalid = "true";
    };
    const { most, tooLarge } = one(".ways").dataset;
    if (content.size > Number(most)) return fail(tooLarge);
    one("#sending").textContent = "Opening it…";
    try {
      const response = await fetch(name ? `upload?${new URLSearchParams({ name })}` : "upload", { method: "POST", body: content });
      const { next, error } = await response.json();
      if (error) return fail(error);
      location.assign(next);
    } catch {
      fail(`That could not be opened. Is it a folder, or still being saved? If not: ${GONE}`);
    }
  }

  function takeFiles() {
    const take = (files) => {
      if (files.length > 1) one("#drop-error").textContent = "That is several files. Drop one at a time.";
      else if (files.length) send(files[0], "drop", files[0].name);
    };
    one("#drop").addEventListener("change", ({ target }) => {
      take([...target.files]);
      target.value = "";
    });
    for (const type of ["dragover", "dragleave", "drop"]) {
      addEventListener(type, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        one("#zone").classList.toggle("over", type === "dragover");
        if (type === "drop") take(event.dataTransfer.files);
      });
    }
    one("#pasting").addEventListener("submit", (event) => {
      event.preventDefault();
      send(new Blob([one("#paste").value]), "paste");
    });
    addEventListener("pageshow", () => (one("#sending").textContent = ""));
  }

  /** On a phone, so that the answer is on the first screen. */
  function fold() {
    for (const details of matchMedia("(width < 56rem)").matches ? all("[data-fold]") : []) {
      details.open = details.contains(document.activeElement);
      details.removeAttribute("data-fold");
    }
  }

  function relabel() {
    const kind = one("#kind")?.selectedOptions[0];
    for (const side of kind ? ["top", "bottom"] : []) one(`label[for=${side}]`).textContent = kind.dataset[side];
  }

  /** In place of a list, for what it cannot offer. */
  function offerTyping(select, placeholder) {
    const { id, name } = select;
    const input = element("input", { id, name, placeholder, spellcheck: false });
    input.setAttribute("aria-describedby", select.getAttribute("aria-describedby"));
    select.replaceWith(input);
    input.focus();
  }

  async function quit() {
    await fetch("quit", { method: "POST" }).catch(() => {});
    leaving = true;
    const text = "truetalent has stopped, and has forgotten your files. You can close this tab.";
    document.body.replaceChildren(element("main", { className: "empty", role: "status", textContent: text }));
  }

  const edited = new Set();
  let leaving = false;
  addEventListener("pagehide", () => (leaving = true));
  addEventListener("pageshow", ({ persisted }) => {
    leaving = false;
    relabel();
    if (persisted) complete();
  });
  addEventListener("input", ({ target }) => target.name && edited.add(target.name));
  addEventListener("change", ({ target }) => {
    if (target.id === "kind") relabel();
    else if (target.selectedOptions?.[0]?.dataset.typed) offerTyping(target, target.selectedOptions[0].dataset.typed);
  });
  addEventListener("click", async (event) => {
    const { target } = event;
    if (target.matches("[data-download]")) {
      event.preventDefault();
      download(target);
    } else if (target.matches("[data-copy]")) {
      getSelection().selectAllChildren(target.nextElementSibling);
      target.textContent = await navigator.clipboard.writeText(target.nextElementSibling.textContent).then(() => "Copied", () => "Press Ctrl-C");
    } else if (target.id === "quit" && confirm("Stop truetalent, and forget your files?")) quit();
  });

  if (one("#drop")) takeFiles();
  fold();
  complete();
})();

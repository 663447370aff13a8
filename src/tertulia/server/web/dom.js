// Building the page. Text only ever enters it as text nodes: nothing here or elsewhere parses HTML.

export const $ = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

export const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const ICONS = {
  again: "M19 12a7 7 0 11-2.2-5.1M19.5 4v4.5H15",
  attach: "M18 11l-6.5 6.5a4 4 0 01-5.7-5.7l7.3-7.3a2.7 2.7 0 013.8 3.8l-7.2 7.2a1.3 1.3 0 01-1.9-1.9L14 7.5",
  chart: "M5 20v-8M12 20V5M19 20V9",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  down: "M12 5v14M6 13l6 6 6-6",
  download: "M12 4v11M7 10.5l5 5 5-5M5 20h14",
  edit: "M4 20l1-4.5L16 4.5 19.5 8l-11 11zM13.5 7l3.5 3.5",
  folder: "M3.5 6h6l2 2.5h9V19h-17z",
  menu: "M4 7h16M4 12h16M4 17h10",
  plus: "M12 5v14M5 12h14",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
  team: "M12 3a3 3 0 100 6 3 3 0 000-6M5 15a3 3 0 100 6 3 3 0 000-6M19 15a3 3 0 100 6 3 3 0 000-6M10.5 9l-4 6M13.5 9l4 6M8 18h8",
  trash: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
  widen: "M4 12h16M8 8l-4 4 4 4M16 8l4 4-4 4",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, svg("path", { d: ICONS[name] }));

/** A button that shows only an icon. */
export const iconButton = (name, label, onclick, attributes = {}) =>
  el(
    "button",
    { type: "button", class: "quiet", "aria-label": label, title: label, onclick, ...attributes },
    icon(name),
  );

export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** A table's row, whose first cell is its heading. */
export const tableRow = (heading, ...cells) =>
  el(
    "tr",
    {},
    el("th", { scope: "row" }, heading),
    cells.map((cell) => el("td", {}, cell)),
  );

export function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

/** Show a dialog, and give the value of the button that closed it. */
export function showDialog(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

/** Say something to a screen reader. */
export function announce(text) {
  $("announcer").replaceChildren(el("p", {}, text));
}

/** Show an error above the message box, or with no argument, clear it. */
export function complain(error) {
  if (error?.name === "AbortError") return; // the person has moved on
  $("problem").hidden = !error;
  $("problem-text").textContent = error?.message ?? "";
}

/** Gives a function that asks for `work` to run soon. Slow work runs less often, which keeps the page responsive. */
export function paced(work, pause = 30) {
  let timer = null;
  let notBefore = 0;
  function run() {
    const started = performance.now();
    timer = null;
    work();
    notBefore = performance.now() + pause + 8 * (performance.now() - started);
  }
  return () => (timer ??= setTimeout(run, notBefore - performance.now()));
}

/** Keep a pane scrolled to its end as it grows, until the reader scrolls up. Gives a function that goes back there. */
export function followEnd(pane, onChange = () => {}) {
  let following = true;
  let lastTop = 0;
  function toEnd() {
    pane.scrollTop = pane.scrollHeight;
    lastTop = pane.scrollTop;
    onChange((following = true));
  }
  function look() {
    if (pane.scrollHeight - pane.scrollTop - pane.clientHeight < 8) following = true;
    else if (pane.scrollTop < lastTop) following = false;
    lastTop = pane.scrollTop;
    onChange(following);
  }
  pane.addEventListener("scroll", look);
  const observer = new ResizeObserver(() => following && !pane.querySelector("textarea:focus") && toEnd());
  observer.observe(pane);
  observer.observe(pane.firstElementChild);
  return Object.assign(toEnd, { isFollowing: () => following });
}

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
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  down: "M12 5v14M6 13l6 6 6-6",
  download: "M12 4v11M7 10.5l5 5 5-5M5 20h14",
  menu: "M4 7h16M4 12h16M4 17h10",
  plus: "M12 5v14M5 12h14",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
  team: "M12 3a3 3 0 100 6 3 3 0 000-6M5 15a3 3 0 100 6 3 3 0 000-6M19 15a3 3 0 100 6 3 3 0 000-6M10.5 9l-4 6M13.5 9l4 6M8 18h8",
  trash: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, svg("path", { d: ICONS[name] }));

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
  const observer = new ResizeObserver(() => following && toEnd());
  observer.observe(pane);
  observer.observe(pane.firstElementChild);
  return Object.assign(toEnd, { isFollowing: () => following });
}

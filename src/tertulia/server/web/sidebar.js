// The list of conversations.

import { json, pathOf, request } from "./api.js";
import { $, announce, complain, el, icon } from "./dom.js";

const PAGE = 30;
const STATUSES = { running: "Working", waiting: "Needs a reply" };

let me = null;
let summaries = [];
let cursor = null;
let selected = null;
let latest = 0; // numbers the requests, so that a slow old answer never replaces a new one

const titled = (summary) => summary.title || "New conversation";

function when(seconds) {
  const date = new Date(seconds * 1000);
  if (date.toDateString() === new Date().toDateString()) return date.toLocaleTimeString([], { timeStyle: "short" });
  return date.toLocaleDateString([], { dateStyle: "medium" });
}

function row(summary) {
  const { id, owner, status, updated_at } = summary;
  const about = [owner !== me.name && owner, when(updated_at)].filter(Boolean).join(" · ");
  const link = el(
    "a",
    { id: `open-${id}`, href: `#c=${id}`, "aria-current": id === selected ? "page" : null },
    el("span", { class: "name", dir: "auto" }, titled(summary)),
    el("span", { class: "about" }, STATUSES[status] && el("b", { class: status }, STATUSES[status]), about),
  );
  const label = `Delete ${titled(summary)}`;
  const bin = el(
    "button",
    { id: `delete-${id}`, class: "quiet", "aria-label": label, onclick: () => remove(summary) },
    icon("trash"),
  );
  return el("li", {}, link, bin);
}

/** Rows that have not changed are kept, so that a refresh takes away neither focus nor a click under way. */
function draw() {
  const list = $("conversations");
  const focused = document.activeElement?.id;
  summaries.map(row).forEach((node, index) => {
    const old = list.children[index];
    if (!old) list.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (list.children.length > summaries.length) list.lastChild.remove();
  if (document.activeElement === document.body) $(focused)?.focus();
  $("more").hidden = !cursor;
  $("no-conversations").hidden = summaries.length > 0;
}

/** Read the first page again, and keep the older ones. */
export async function refresh() {
  const mine = ++latest;
  const page = await json(`conversations?limit=${PAGE}`).catch(() => null); // the next refresh tries again
  if (!page || mine !== latest) return;
  const fresh = page.conversations;
  const isOlder = (old) => old.updated_at <= fresh.at(-1).updated_at && !fresh.some(({ id }) => id === old.id);
  const joinsUp = page.next_cursor && summaries.some((old) => old.updated_at >= fresh.at(-1).updated_at);
  const older = joinsUp ? summaries.filter(isOlder) : [];
  if (!older.length) cursor = page.next_cursor;
  summaries = [...fresh, ...older];
  draw();
}

async function showOlder() {
  const page = await json(`conversations?${new URLSearchParams({ limit: PAGE, cursor })}`);
  const added = page.conversations.filter(({ id }) => !titleOf(id));
  summaries.push(...added);
  cursor = page.next_cursor;
  draw();
  $(`open-${added[0]?.id}`)?.focus();
}

function confirmed(summary) {
  const dialog = $("confirm");
  $("confirm-name").textContent = titled(summary);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "delete")));
}

async function remove(summary) {
  if (!(await confirmed(summary))) return;
  try {
    await request(pathOf(summary.id), { method: "DELETE" });
  } catch (error) {
    if (error.status !== 404) return complain(error);
  }
  latest++;
  summaries = summaries.filter(({ id }) => id !== summary.id);
  draw();
  announce("Conversation deleted");
  $("new").focus();
  if (summary.id === selected) location.replace("#");
}

export function start(user) {
  [me, summaries, cursor] = [user, [], null];
  $("conversations").replaceChildren();
  $("me").replaceChildren(el("b", {}, me.name), el("span", {}, me.team));
  refresh();
}

export function select(id) {
  selected = id;
  if (summaries.length) draw();
}

export function titleOf(id) {
  const summary = summaries.find((summary) => summary.id === id);
  return summary && titled(summary);
}

$("more").addEventListener("click", () => showOlder().catch(complain));

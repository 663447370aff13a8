// The list of conversations, with its search and the operator's filters.

import { json, pathOf, request } from "./api.js";
import * as composer from "./composer.js";
import { $, announce, complain, el, iconButton, onSubmit, paced, showDialog } from "./dom.js";

const PAGE = 30;
const MOST_AT_ONCE = 200; // that the server gives
const STATES = { running: "Working", waiting: "Needs a reply", approval: "Awaits approval", failed: "Failed" };

let me = null;
let summaries = [];
let wanted = PAGE;
let selected = null;
let latest = 0; // numbers the requests, so that a slow old answer never replaces a new one
const owners = new Set();

const titled = (summary) => summary.title || "New conversation";

function when(seconds) {
  const date = new Date(seconds * 1000);
  if (date.toDateString() === new Date().toDateString()) return date.toLocaleTimeString([], { timeStyle: "short" });
  return date.toLocaleDateString([], { dateStyle: "medium" });
}

function row(summary) {
  const { id, owner, status, failed, approver, parent, updated_at } = summary;
  const state = failed ? "failed" : approver ? "approval" : status;
  const about = [owner !== me.name && owner, parent && "copy", when(updated_at)].filter(Boolean).join(" · ");
  const link = el(
    "a",
    { id: `open-${id}`, href: `#c=${id}`, "aria-current": id === selected ? "page" : null },
    el("span", { class: "name", dir: "auto" }, titled(summary)),
    el("span", { class: "about" }, STATES[state] && el("b", { class: state }, STATES[state]), about),
  );
  const bin = iconButton("trash", `Delete ${titled(summary)}`, () => remove(summary), { id: `delete-${id}` });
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
}

function suggestOwners() {
  for (const { owner } of summaries) {
    if (!owners.has(owner)) $("owners").append(el("option", { value: owner }));
    owners.add(owner);
  }
}

function filters() {
  const chosen = [...new FormData($("filters"))].map(([name, value]) => [name, value.trim()]);
  const { status, ...rest } = Object.fromEntries(chosen.filter(([, value]) => value));
  return { ...rest, ...(status === "failed" ? { failed: true } : status && { status }) };
}

/** Read again as many rows as are shown. */
async function load() {
  const [mine, query, found] = [++latest, filters(), new Map()];
  let cursor = "";
  do {
    const limit = Math.min(wanted - found.size, MOST_AT_ONCE);
    const page = await json(`conversations?${new URLSearchParams({ ...query, limit, cursor })}`);
    if (mine !== latest) return;
    for (const summary of page.conversations) found.set(summary.id, summary);
    cursor = page.next_cursor;
  } while (cursor && found.size < wanted);
  summaries = [...found.values()];
  draw();
  suggestOwners();
  $("more").hidden = !cursor;
  const whenEmpty = Object.keys(query).length ? "No conversation matches." : "Your conversations will be listed here.";
  $("list-note").textContent = summaries.length ? "" : whenEmpty;
}

export function refresh() {
  return load().catch((error) => ($("list-note").textContent = `The list could not be read. ${error.message}`));
}

async function showOlder() {
  const shown = summaries.length;
  wanted = shown + PAGE;
  await refresh();
  $(`open-${summaries[shown]?.id}`)?.focus();
}

async function remove(summary) {
  $("confirm-name").textContent = titled(summary);
  if ((await showDialog($("confirm"))) !== "delete") return;
  const wasOpen = summary.id === selected;
  if (wasOpen) location.replace("#");
  try {
    await request(pathOf(summary.id), { method: "DELETE" });
  } catch (error) {
    if (error.status !== 404) return complain(error);
  }
  composer.discard(`${me.name}:${summary.id}`);
  await refresh();
  announce("Conversation deleted");
  if (!wasOpen) $("new").focus();
}

export function start(user) {
  [me, summaries, wanted] = [user, [], PAGE];
  owners.clear();
  for (const id of ["conversations", "owners"]) $(id).replaceChildren();
  $("filters").reset();
  $("operator-filters").hidden = me.role !== "operator";
  $("me").replaceChildren(el("b", {}, me.name), el("span", {}, me.team));
  refresh();
}

export function select(id) {
  selected = id;
  draw();
}

const filterSoon = paced(() => {
  wanted = PAGE;
  refresh();
}, 250);

$("more").addEventListener("click", showOlder);
$("filters").addEventListener("input", filterSoon);
onSubmit($("filters"), filterSoon);

// The two side panels. Where the screen has no room for one, it opens over the chat and holds the focus.

import { $ } from "./dom.js";

const listFits = matchMedia("(min-width: 800px)");
const inspectorFits = matchMedia("(min-width: 1180px)");
const OPENERS = { sidebar: "open-sidebar", inspector: "toggle-inspector" };

let isOperator = false;
let wantsInspector = true;
let isWide = false;
let drawer = null;

function arrange() {
  const hasInspector = isOperator && inspectorFits.matches && wantsInspector;
  const beside = { sidebar: listFits.matches && !(hasInspector && isWide), inspector: hasInspector };
  for (const name of Object.keys(OPENERS)) {
    $(name).hidden = !beside[name] && drawer !== name;
    $(name).classList.toggle("drawer", drawer === name);
    $(OPENERS[name]).setAttribute("aria-expanded", !$(name).hidden);
  }
  for (const name of ["skip", "sidebar", "chat"]) $(name).inert = drawer !== null && drawer !== name;
  $("open-sidebar").hidden = $("close-sidebar").hidden = beside.sidebar;
  $("inspector").classList.toggle("wide", isWide);
  $("widen").setAttribute("aria-pressed", isWide);
  $("toggle-inspector").hidden = !isOperator;
  $("scrim").hidden = !drawer;
}

function openDrawer(name) {
  drawer = name;
  arrange();
  $(`close-${name}`).focus();
}

export function closeDrawer() {
  const opener = $(OPENERS[drawer]);
  drawer = null;
  arrange();
  opener?.focus();
}

function toggleInspector() {
  if (drawer) return closeDrawer();
  if (!inspectorFits.matches) return openDrawer("inspector");
  wantsInspector = !wantsInspector;
  arrange();
  $("toggle-inspector").focus();
}

function toggleWidth() {
  isWide = !isWide;
  if (isWide && listFits.matches) for (const section of $("overview").children) section.open = true;
  arrange();
}

export function start(me) {
  isOperator = me.role === "operator";
  closeDrawer();
}

$("open-sidebar").addEventListener("click", () => openDrawer("sidebar"));
for (const id of ["toggle-inspector", "close-inspector"]) $(id).addEventListener("click", toggleInspector);
$("widen").addEventListener("click", toggleWidth);
for (const id of ["scrim", "close-sidebar"]) $(id).addEventListener("click", closeDrawer);
for (const query of [listFits, inspectorFits]) query.addEventListener("change", closeDrawer);
$("conversations").addEventListener("click", (event) => event.target.closest("a") && closeDrawer());
addEventListener(
  "keydown",
  (event) => event.key === "Escape" && !document.querySelector("dialog[open]") && closeDrawer(),
);

// The two side panels. Where the screen has no room for one, it opens over the chat and holds the focus.

import { $ } from "./dom.js";

const listFits = matchMedia("(min-width: 800px)");
const inspectorFits = matchMedia("(min-width: 1180px)");
const OPENERS = { sidebar: "open-sidebar", inspector: "toggle-inspector" };

let isOperator = false;
let wantsInspector = true;
let drawer = null;

function arrange() {
  const beside = { sidebar: listFits.matches, inspector: isOperator && inspectorFits.matches && wantsInspector };
  for (const name of Object.keys(OPENERS)) {
    $(name).hidden = !beside[name] && drawer !== name;
    $(name).classList.toggle("drawer", drawer === name);
    $(OPENERS[name]).setAttribute("aria-expanded", !$(name).hidden);
  }
  for (const name of ["skip", "sidebar", "chat"]) $(name).inert = drawer !== null && drawer !== name;
  $("open-sidebar").hidden = $("close-sidebar").hidden = listFits.matches;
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

export function start(me) {
  isOperator = me.role === "operator";
  closeDrawer();
}

$("open-sidebar").addEventListener("click", () => openDrawer("sidebar"));
for (const id of ["toggle-inspector", "close-inspector"]) $(id).addEventListener("click", toggleInspector);
for (const id of ["scrim", "close-sidebar"]) $(id).addEventListener("click", closeDrawer);
for (const query of [listFits, inspectorFits]) query.addEventListener("change", closeDrawer);
$("conversations").addEventListener("click", (event) => event.target.closest("a") && closeDrawer());
addEventListener("keydown", (event) => event.key === "Escape" && !$("confirm").open && closeDrawer());

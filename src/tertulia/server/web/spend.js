// The operator's table of spend, by user and day.

import { total, usageCells } from "./agents.js";
import { json } from "./api.js";
import { $, el, tableRow } from "./dom.js";

const byCost = ([, one], [, other]) => total(other).known_usd - total(one).known_usd;
const newestFirst = ([one], [other]) => other.localeCompare(one);

function group(name, rows, detail) {
  const parts = rows.map((row) => tableRow(row[detail], ...usageCells(row)));
  return el("tbody", {}, tableRow(name, ...usageCells(total(rows))), parts);
}

async function draw() {
  const { by, days } = Object.fromEntries(new FormData($("spend-choices")));
  const { spend } = await json(`spend?days=${days}`);
  const groups = [...Map.groupBy(spend, (row) => row[by])].sort(by === "day" ? newestFirst : byCost);
  const table = $("spend-table");
  table.tFoot.replaceChildren(tableRow("Total", ...usageCells(total(spend))));
  const bodies = groups.map(([name, rows]) => group(name, rows, by === "day" ? "owner" : "day"));
  table.replaceChildren(table.tHead, ...bodies, table.tFoot);
}

function refresh() {
  $("spend-error").textContent = "";
  return draw().catch((error) => ($("spend-error").textContent = error.message));
}

export function start(me) {
  $("show-spend").hidden = me.role !== "operator";
}

$("spend-choices").addEventListener("change", refresh);
$("show-spend").addEventListener("click", async () => {
  await refresh();
  $("spend").showModal();
});

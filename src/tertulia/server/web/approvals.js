// The queue of calls that wait for one of this person's roles.

import { json, request } from "./api.js";
import { callBlock } from "./code.js";
import { $, announce, el, icon } from "./dom.js";

let me = null;
const cards = new Map(); // by the approval's id

/** A decided card stays where it is, so that a second click cannot land on the next one. */
function card({ id, conversation, owner, text }) {
  const reason = el("input", { "aria-label": "Reason", placeholder: "Reason (optional)" });
  const outcome = el("p", { class: "hint", role: "status" });
  const controls = el(
    "fieldset",
    { class: "actions" },
    reason,
    el("button", { class: "primary", onclick: () => decide(true) }, icon("check"), "Approve"),
    el("button", { onclick: () => decide(false) }, "Refuse"),
  );

  async function decide(approve) {
    controls.disabled = true;
    try {
      const body = { approve, reason: reason.value };
      await request(`approvals/${encodeURIComponent(id)}?wait=false`, { method: "POST", body });
      outcome.textContent = approve ? "Approved." : "Refused.";
    } catch (error) {
      outcome.textContent = error.message;
      controls.disabled = [404, 409].includes(error.status);
    }
    refresh();
  }

  const open = el("a", { href: `#c=${conversation}`, onclick: () => $("approvals").close() }, "Open the conversation");
  const heading = el("h3", {}, el("bdi", {}, `For ${owner}`), me.role === "operator" && open);
  return el("li", {}, heading, callBlock(text), controls, outcome);
}

export async function refresh() {
  if ($("show-approvals").hidden) return;
  const { approvals } = await json("approvals").catch(() => ({})); // the next refresh tries again
  if (!approvals) return;
  if (approvals.length > Number($("approval-count").textContent)) announce("A call awaits your approval");
  $("approval-count").textContent = approvals.length || "";
  $("open-sidebar").classList.toggle("marked", approvals.length > 0);
  for (const approval of approvals) {
    if (!cards.has(approval.id)) cards.set(approval.id, $("approval-list").appendChild(card(approval)));
  }
  if (!$("approvals").open) dropAllBut(approvals);
  $("no-approvals").hidden = cards.size > 0;
}

function dropAllBut(approvals) {
  for (const [id, node] of cards) {
    if (approvals.some((approval) => approval.id === id)) continue;
    node.remove();
    cards.delete(id);
  }
}

export function start(user) {
  me = user;
  dropAllBut([]);
  $("show-approvals").hidden = me.role !== "operator" && !me.roles.length;
  refresh();
}

$("show-approvals").addEventListener("click", async () => {
  await refresh();
  $("approvals").showModal();
});

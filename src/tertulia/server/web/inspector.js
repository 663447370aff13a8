// The operator's panel: the speaker graph, each agent's usage and the inner transcript.

import { dollars, duration, hueOf, nameTag } from "./agents.js";
import { json, pathOf } from "./api.js";
import { $, el, followEnd, paced } from "./dom.js";
import { graph } from "./graph.js";
import { Draft } from "./markdown.js";
import { Turn } from "./transcript.js";

export const draft = new Draft(el("div", { class: "prose" }));
const writer = el("div", { class: "who" });
const live = el("div", { class: "speech live" }, writer, draft.node);
const toEnd = followEnd($("transcript"));

let team = null; // null for all but the operator
let open = null;

function usageRow(name, { calls, prompt_tokens, completion_tokens, usd, seconds }) {
  const cells = [
    ...[calls, prompt_tokens, completion_tokens].map((n) => n.toLocaleString()),
    dollars(usd),
    duration(seconds),
  ];
  return el(
    "tr",
    {},
    el("th", { scope: "row" }, name),
    cells.map((text) => el("td", {}, text)),
  );
}

function drawUsage(agents) {
  const sum = (field) => agents.reduce((total, agent) => total + agent[field], 0);
  const total = Object.fromEntries(
    ["calls", "prompt_tokens", "completion_tokens", "usd", "seconds"].map((field) => [field, sum(field)]),
  );
  if (agents.some(({ usd }) => usd === null)) total.usd = null;
  $("usage").tBodies[0].replaceChildren(...agents.map((agent) => usageRow(nameTag(agent.name), agent)));
  $("usage").tFoot.replaceChildren(usageRow("Total", total));
}

const loadUsageSoon = paced(async () => {
  if (!open.id) return;
  const [asker, number] = [open, ++open.usageRequests];
  const usage = await json(pathOf(open.id, "usage"), { signal: open.signal }).catch(() => null); // the next event asks again
  if (usage && asker === open && number === open.usageRequests) drawUsage(usage.agents);
}, 500);

const drawSoon = paced(() => {
  if (!team) return;
  const { turn, unfolded, speakers, current } = open;
  if (turn !== unfolded) {
    if (unfolded && toEnd.isFollowing()) unfolded.node.open = false;
    turn.node.open = true;
    open.unfolded = turn;
  }
  turn?.draw();
  unfolded?.draw();
  $("graph").replaceChildren(graph(team.edges, speakers, current));
});

export function start(description) {
  team = description;
  for (const { name } of team?.agents ?? []) hueOf(name);
}

export function show(id, signal) {
  open = { id, signal, turn: null, unfolded: null, speakers: [], current: null, usageRequests: 0 };
  $("turns").replaceChildren();
  draft.clear();
  drawUsage([]);
  drawSoon();
  toEnd();
}

function write(event) {
  draft.add(event);
  if (live.isConnected && open.current === event.agent) return;
  open.current = event.agent;
  live.style.setProperty("--hue", hueOf(event.agent));
  writer.replaceChildren(nameTag(event.agent), el("span", { class: "why" }, "is writing"));
  $("turns").append(live);
  drawSoon();
}

export function hear(event) {
  if (!team || event.type === "token") return;
  if (event.type === "inner_token") return write(event);
  if (event.turn !== open.turn?.number) {
    open.turn = new Turn(event);
    $("turns").append(open.turn.node);
  }
  open.turn.add(event);
  const isEnd = ["done", "waiting", "failed"].includes(event.type);
  if (isEnd || event.type === "inner") live.remove();
  if (isEnd || event.type === "speaker" || event.type === "inner") open.current = event.agent;
  if (event.type === "inner") open.speakers.push(event.agent);
  if (isEnd || ["model", "tool", "code"].includes(event.type)) loadUsageSoon();
  drawSoon();
}

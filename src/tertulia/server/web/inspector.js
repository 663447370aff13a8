// The operator's panel: who spoke, each agent's usage and the inner transcript.

import { duration, hueOf, nameTag, total, usageCells } from "./agents.js";
import { json, pathOf } from "./api.js";
import { $, el, followEnd, paced, tableRow } from "./dom.js";
import { fitsGraph } from "./graph.js";
import { Draft } from "./markdown.js";
import { Speakers } from "./speakers.js";
import { Turn, fold } from "./transcript.js";

export const draft = new Draft(el("div", { class: "prose" }));
const writer = el("div", { class: "who" });
const live = el("div", { class: "speech live" }, writer, draft.node);
const toEnd = followEnd($("transcript"));
const hasHeight = matchMedia("(min-height: 860px)");

let isOperator = false;
let edges = [];
let open = null;

function drawUsage(agents) {
  const row = (name, usage) => tableRow(name, ...usageCells(usage), duration(usage.seconds));
  $("usage").tBodies[0].replaceChildren(...agents.map((agent) => row(nameTag(agent.name), agent)));
  $("usage").tFoot.replaceChildren(row("Total", total(agents)));
}

const loadUsageSoon = paced(async () => {
  if (!open.id) return;
  const [asker, number] = [open, ++open.usageRequests];
  const usage = await json(pathOf(open.id, "usage"), { signal: open.signal }).catch(() => null); // the next event asks again
  if (usage && asker === open && number === open.usageRequests) drawUsage(usage.agents);
}, 500);

const drawSoon = paced(() => {
  if (!isOperator) return;
  const { unfolded, changed, speakers } = open;
  const turn = open.turns.at(-1);
  if (turn !== unfolded) {
    if (unfolded && toEnd.isFollowing() && !$("only-agent").value) unfolded.node.open = false;
    turn.node.open = true;
    open.unfolded = turn;
  }
  for (const each of changed) each.filter($("only-agent").value);
  changed.clear();
  live.hidden = Boolean($("only-agent").value) && $("only-agent").value !== speakers.current;
  $("graph").replaceChildren(speakers.draw(edges));
});

function offer(name) {
  hueOf(name);
  const select = $("only-agent");
  if (![...select.options].some(({ value }) => value === name)) select.append(el("option", { value: name }, name));
}

/** With many agents, or on a short screen, the overview starts folded, so that the transcript has room. */
function describe(team) {
  edges = team.edges;
  for (const { name } of team.agents) offer(name);
  const isRoomy = hasHeight.matches && fitsGraph([...new Set(edges.flat())]);
  for (const section of $("overview").children) section.open = isRoomy;
  drawSoon();
}

/** The operator must get in even when the team cannot be built. That is when they are needed. */
export function start(me) {
  [isOperator, edges] = [me.role === "operator", []];
  $("team-error").replaceChildren();
  $("only-agent").length = 1;
  if (!isOperator) return;
  json("team").then(describe, ({ message }) => {
    const cause = el("p", { class: "cause" }, `The team could not be built. ${message.split("\n")[0]}`);
    $("team-error").replaceChildren(cause, fold("Traceback", message));
  });
}

export function show(id, signal) {
  open = { id, signal, turns: [], changed: new Set(), speakers: new Speakers(), usageRequests: 0 };
  $("turns").replaceChildren();
  draft.clear();
  drawUsage([]);
  drawSoon();
  toEnd();
}

function write(event) {
  draft.add(event);
  if (live.isConnected && open.speakers.current === event.agent) return;
  open.speakers.current = event.agent;
  live.style.setProperty("--hue", hueOf(event.agent));
  writer.replaceChildren(nameTag(event.agent), el("span", { class: "why" }, "is writing"));
  $("turns").append(live);
  drawSoon();
}

/** A late result belongs to an earlier turn. */
function turnOf(event) {
  let turn = open.turns.findLast(({ number }) => number === event.turn);
  if (!turn) {
    open.turns.push((turn = new Turn(event)));
    $("turns").append(turn.node);
  }
  return turn;
}

export function hear(event) {
  if (event.type === "inner_token") return write(event);
  if (!isOperator || !event.eventId) return;
  const { speakers } = open;
  const turn = turnOf(event);
  turn.add(event);
  open.changed.add(turn);
  const isEnd = ["done", "waiting", "failed"].includes(event.type);
  if (isEnd || event.type === "inner") live.remove();
  if (isEnd || event.type === "speaker" || event.type === "inner") speakers.current = event.agent;
  if (event.type === "done" || event.type === "failed") speakers.endTurn();
  if (event.type === "inner") {
    speakers.add(event);
    offer(event.agent);
  }
  if (isEnd || ["model", "tool", "code"].includes(event.type)) loadUsageSoon();
  drawSoon();
}

$("only-agent").addEventListener("change", () => {
  open.changed = new Set(open.turns);
  drawSoon();
});

// What the user said and was told, and the steps and the answer that are on their way.

import * as cards from "./cards.js";
import { $, announce, el, followEnd } from "./dom.js";
import { Draft } from "./markdown.js";
import { Steps } from "./steps.js";

const PAGE = 40; // messages drawn at a time
const ACTIVITIES = { thinking: "Thinking", tool: "Using a tool", code: "Running code", upload: "Uploading" };

export const toEnd = followEnd($("thread"), (following) => ($("latest").hidden = following));
export const draft = new Draft($("draft"));

let messages = [];
let firstDrawn = 0;
let page = null;
let stepsByTurn = new Map();
let liveSteps = null;
let lateResults = []; // that came just before the end of their turn

const isReply = (index) => messages[index - 1]?.status === "waiting";

function openingOf(index) {
  while (index >= 0 && (messages[index].role !== "user" || isReply(index))) index--;
  return messages[index];
}

function drawn(index) {
  const message = messages[index];
  const article = (style, label, content) => el("article", { class: style, "aria-label": label }, content);
  if (message.role === "user") return [article("said", "Message", cards.said(message, page, isReply(index)))];
  const card = { waiting: cards.question, failed: cards.failure }[message.status];
  const content = card
    ? card(message, page, index === messages.length - 1)
    : cards.answer(message, page, openingOf(index));
  stepsByTurn.set(message.turn, Steps.of(message));
  return [stepsByTurn.get(message.turn).node, article(message.status, "Answer", content)];
}

function drawEarlier() {
  const end = firstDrawn;
  firstDrawn = Math.max(0, end - PAGE);
  $("messages").prepend(...Array.from({ length: end - firstDrawn }, (_, offset) => drawn(firstDrawn + offset)).flat());
  $("earlier").hidden = firstDrawn === 0;
}

function clearLive() {
  liveSteps = new Steps();
  $("live-steps").replaceChildren(liveSteps.node);
  draft.clear();
}

/**
 * Start again with these messages, or with null while they load. `context` has the `files`, the name of `me`, and unless
 * the conversation is somebody else's, `act`: `{reply(content, turn), retry(), resend(message, content)}`.
 */
export function show(history, context) {
  [messages, page, stepsByTurn] = [history ?? [], context, new Map()];
  [firstDrawn, lateResults] = [messages.length, []];
  $("messages").replaceChildren();
  $("welcome").hidden = history?.length !== 0;
  draft.drop(null); // each conversation numbers its own
  clearLive();
  progress(null);
  drawEarlier();
  toEnd();
}

export function showUnloaded(error, load) {
  $("messages").replaceChildren(el("article", { class: "failed", role: "alert" }, cards.unloaded(error, load)));
}

/** The last message has had its reply, so its buttons go. */
export function retire() {
  const spent = $("messages").querySelector(".passing");
  if (spent?.contains(document.activeElement)) $("message").focus();
  spent?.remove();
}

export function add(message) {
  retire();
  messages.push(message);
  $("messages").append(...drawn(messages.length - 1));
  $("welcome").hidden = true;
  clearLive();
  for (const late of lateResults.splice(0)) step(late);
  if (message.role !== "user") announce($("messages").lastChild.innerText.slice(0, 1000));
}

export function step(event) {
  const ended = messages.findLast(({ role, turn }) => role === "assistant" && turn === event.turn);
  if (event.late) return ended ? settle(ended, event) : lateResults.push(event);
  if (ended) return;
  liveSteps.update(event);
  if (event.draft) draft.drop(event.draft);
}

/** A call may finish after its turn was stopped. */
function settle(message, late) {
  const call = message.steps?.find(({ name, status }) => name === late.name && status === "unknown");
  if (!call) return;
  call.status = late.status;
  stepsByTurn.get(message.turn)?.update(call);
}

export function progress(activity) {
  const label = activity ? (ACTIVITIES[activity] ?? "Working") : "";
  if (label && label !== $("activity").textContent) announce(label);
  $("activity").textContent = label;
  $("progress").hidden = !activity;
}

$("earlier").addEventListener("click", () => {
  const pane = $("thread");
  const fromEnd = pane.scrollHeight - pane.scrollTop;
  drawEarlier();
  pane.scrollTop = pane.scrollHeight - fromEnd;
  pane.focus();
});

$("latest").addEventListener("click", () => {
  toEnd();
  $("thread").focus();
});

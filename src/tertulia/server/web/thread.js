// What the user said and was told, and the answer that is on its way.

import { codeBlock } from "./code.js";
import { $, announce, el, followEnd, icon } from "./dom.js";
import { isPicture } from "./files.js";
import { Draft, prose } from "./markdown.js";

const PAGE = 40; // messages drawn at a time
const ACTIVITIES = { thinking: "Thinking", tool: "Using a tool", code: "Running code" };
const ENDINGS = {
  cancelled: "Stopped.",
  exit: "Ended on request.",
  budget: "The team reached its time or spending limit for one message.",
  max_turns: "The team reached its limit of turns.",
  max_round: "The team reached its limit of rounds.",
  max_auto_reply: "The team reached its limit of automatic replies.",
  stalled: "The team stopped because it was making no progress.",
};

export const draft = new Draft($("draft"));
export const toEnd = followEnd($("thread"), (following) => ($("latest").hidden = following));

let messages = [];
let firstDrawn = 0;
let files = null;
let reply = null; // sends a message; null when the conversation is somebody else's

// The second half of a double click must not answer the next question.
const button = (label, content, style, ...extra) =>
  el("button", { class: style, onclick: ({ detail }) => detail < 2 && reply(content) }, ...extra, label);

// Only the last message's buttons apply, and `add` removes them.
const actions = (index, ...nodes) => reply && index === messages.length - 1 && el("div", { class: "actions" }, nodes);

function answer({ text, stop_reason, files: paths = [] }) {
  const left = new Set(paths);
  function pictureOf(source, alt) {
    const path = paths.find((path) => source === path || source.endsWith(`/${path}`));
    if (!path || !isPicture(path) || !left.delete(path)) return null;
    return files.picture(path, alt);
  }
  const body = text && prose(text, pictureOf);
  const others = [...left].filter((path) => !isPicture(path)).map((path) => files.download(path));
  const ending = ENDINGS[stop_reason] ?? (!text && !paths.length && "The team finished without an answer.");
  return [
    body,
    ...[...left].filter(isPicture).map((path) => files.picture(path)),
    others.length && el("div", { class: "files" }, others),
    ending && el("p", { class: "ending" }, ending),
  ];
}

function question({ text, approval }, index) {
  const [yes, no] = approval
    ? [button("Approve", "yes", "primary", icon("check")), button("Refuse", "no")]
    : [button("Go ahead", "", "primary", icon("check")), button("End here", "exit")];
  return [
    el("h2", {}, approval ? "The team asks to run this" : "The team asks for your say"),
    approval ? codeBlock(text, "python", "tool call") : prose(text), // a call is shown exactly as it will run
    actions(index, yes, no, el("span", { class: "hint" }, "or type a correction below")),
  ];
}

function failure({ detail }, index) {
  const { content } = messages[index - 1];
  const wasReply = messages[index - 2]?.status === "waiting"; // "yes" means nothing once its question is gone
  const again = content && !wasReply && actions(index, button("Try again", content));
  return [el("h2", {}, "The team could not answer"), el("p", {}, detail), again];
}

function drawn(index) {
  const message = messages[index];
  if (message.role === "user") {
    return el(
      "article",
      { class: "said", "aria-label": "Message", dir: "auto" },
      message.content || el("em", {}, "Go ahead"),
    );
  }
  const draw = { waiting: question, failed: failure }[message.status] ?? answer;
  return el("article", { class: message.status, "aria-label": "Answer" }, draw(message, index));
}

function drawEarlier() {
  const end = firstDrawn;
  firstDrawn = Math.max(0, end - PAGE);
  $("messages").prepend(...Array.from({ length: end - firstDrawn }, (_, offset) => drawn(firstDrawn + offset)));
  $("earlier").hidden = firstDrawn === 0;
}

/** Start again with these messages. */
export function show(history, options = {}) {
  ({ files, reply } = options);
  messages = history ?? [];
  firstDrawn = messages.length;
  $("messages").replaceChildren();
  $("welcome").hidden = history?.length !== 0;
  draft.clear();
  progress(null);
  drawEarlier();
  toEnd();
}

export function add(message) {
  const spent = $("messages").querySelector(".actions");
  if (spent?.contains(document.activeElement)) $("message").focus();
  spent?.remove();
  messages.push(message);
  const node = $("messages").appendChild(drawn(messages.length - 1));
  $("welcome").hidden = true;
  draft.clear();
  if (message.role !== "user") announce(node.innerText.slice(0, 1000));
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

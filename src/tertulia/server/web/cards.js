// Each kind of message, drawn. `page` gives the conversation's files, and what its owner can do: see `thread.show`.

import { callBlock } from "./code.js";
import { submitOnEnter } from "./composer.js";
import { el, icon, iconButton, onSubmit } from "./dom.js";
import { prose } from "./markdown.js";
import { endsInSteps } from "./steps.js";

const ENDINGS = {
  exit: "Ended on request.",
  max_turns: "The team reached its limit of turns.",
  max_round: "The team reached its limit of rounds.",
  max_auto_reply: "The team reached its limit of automatic replies.",
  refused: "The request was declined.",
  stalled: "The team stopped because it was making no progress.",
};
const LIMITS = { seconds: "time", usd: "spending", tokens: "token" };

function ending({ stop_reason, stopped_by, limit, waiting_for, cut_off }, me) {
  if (stop_reason === "cancelled")
    return stopped_by ? `Stopped by ${stopped_by === me ? "you" : stopped_by}.` : "Stopped.";
  if (stop_reason === "budget") {
    const reached = `reached its ${LIMITS[limit] ?? "time or spending"} limit for one message.`;
    return waiting_for ? `The model had not answered when the team ${reached}` : `The team ${reached}`;
  }
  return cut_off ? "The model reached its limit of length, so this answer is cut off." : ENDINGS[stop_reason];
}

// The second half of a double click must not answer the next question.
const button = (label, act, style, ...extra) =>
  el("button", { class: style, onclick: ({ detail }) => detail < 2 && act() }, ...extra, label);

/** These buttons apply only to the last message, and `thread` removes them. */
const actions = (...nodes) => el("div", { class: "actions passing" }, nodes);

function editor(message, act, close) {
  const field = el("textarea", { "aria-label": "Edited message", dir: "auto", required: "" }, message.content);
  const note = el("span", { class: "hint" }, "This starts a copy of the conversation. The original stays.");
  const cancel = el("button", { type: "button", onclick: close }, "Cancel");
  const buttons = el("div", { class: "actions" }, note, cancel, el("button", { class: "primary" }, "Send"));
  const form = el("form", { class: "editor", onkeydown: ({ key }) => key === "Escape" && close() }, field, buttons);
  submitOnEnter(field);
  onSubmit(form, () => act.resend(message, field.value));
  return form;
}

/** A reply to a question cannot be edited, since a fork inherits no question. */
export function said(message, { files, act }, isReply) {
  const attached = (message.files ?? []).map((path) => files.at(message.turn).download(path));
  const bubble = el("div", { class: "bubble", dir: "auto" }, message.content || el("em", {}, "Go ahead"));
  const pencil = act && !isReply && iconButton("edit", "Edit this message", edit);
  const row = el("div", { class: "row" }, pencil, bubble);

  function edit() {
    const form = editor(message, act, () => {
      form.replaceWith(row);
      pencil.focus();
    });
    row.replaceWith(form);
    form.elements[0].focus();
  }

  return [el("div", { class: "files" }, attached), row];
}

/** `opening` is the message that it answers. */
export function answer(message, { files, act, me }, opening) {
  const { text, turn, files: made = [] } = message;
  const note = ending(message, me) ?? (!text && !made.length && "The team finished without an answer.");
  const again =
    act && opening && iconButton("again", "Ask again, in a copy", () => act.resend(opening, opening.content));
  return [
    ...files.at(turn).answer(endsInSteps(message) ? "" : text, made),
    note && el("p", { class: "ending" }, note),
    again && el("div", { class: "tools" }, again),
  ];
}

export function question({ text, approval, by: role, turn }, { act }, isLast) {
  if (role) return [el("h2", {}, "This needs someone else’s approval"), el("p", {}, text)];
  const reply = (content) => () => act.reply(content, turn);
  const [yes, no] = approval
    ? [button("Approve", reply("yes"), "primary", icon("check")), button("Refuse", reply("no"))]
    : [button("Go ahead", reply(""), "primary", icon("check")), button("End here", reply("exit"))];
  return [
    el("h2", {}, approval ? "The team asks to run this" : "The team asks for your say"),
    approval ? callBlock(text) : prose(text),
    isLast && act && actions(yes, no, el("span", { class: "hint" }, "or type a correction below")),
  ];
}

export function failure({ detail, turn, files: made = [] }, { files, act }, isLast) {
  return [
    el("h2", {}, "The team could not answer"),
    el("p", {}, detail),
    ...files.at(turn).answer("", made),
    isLast && act && actions(button("Try again", act.retry)),
  ];
}

export const unloaded = (error, load) => [
  el("h2", {}, "This conversation could not be loaded"),
  el("p", {}, error.message),
  actions(button("Try again", load)),
];

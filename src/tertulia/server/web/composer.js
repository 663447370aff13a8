// The message box. What is typed stays, across reloads too, until the server has accepted it.

import * as attachments from "./attachments.js";
import { $ } from "./dom.js";

const PROMPTS = {
  idle: "Message the team",
  running: "Your next message",
  waiting: "Type a correction",
};
const touch = matchMedia("(pointer: coarse)");
const box = $("message");
let slot = null;
let question = null; // that a message would now answer

const slotOf = (name) => `tertulia.draft:${location.pathname}:${name}`;
const isYes = (text) => /^y(es)?[.!]*$/i.test(text.trim()); // as the server reads it

/** What sending the typed text would do to the waiting question. */
function consequence(text) {
  if (!question || question.by) return "";
  if (isYes(text)) return question.approval ? "Sending this approves the call." : "Sending this goes ahead.";
  if (!text.trim())
    return question.approval ? "Only Approve, or just “yes”, runs the call. Anything else refuses it." : "";
  return question.approval
    ? "Sending this refuses the call, and tells the team why. To run it, press Approve or type just “yes”."
    : "Sending this asks for a change. To go ahead, press the button or type just “yes”.";
}

function warn() {
  const text = consequence(box.value);
  if (text !== $("consequence").textContent) $("consequence").textContent = text;
}

function changed() {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
  warn();
  try {
    if (box.value) sessionStorage.setItem(slot, box.value);
    else sessionStorage.removeItem(slot);
  } catch {
    // Too long for the browser to keep. It is still in the box.
  }
}

/** Show what was last typed under this name, or with `carry`, move what is in the box to it. */
export function use(name, { carry = false } = {}) {
  if (carry) sessionStorage.removeItem(slot);
  slot = slotOf(name);
  if (!carry) box.value = sessionStorage.getItem(slot) ?? "";
  attachments.use(slot, { carry });
  changed();
}

export const discard = (name) => sessionStorage.removeItem(slotOf(name));

/** What the box holds, or null. Call its `onAccepted` then: the person may have typed on, or gone elsewhere. */
export function message() {
  const [from, text, files] = [slot, box.value, attachments.files()];
  if (!text.trim() && !files.length) return null;
  function onAccepted() {
    attachments.remove(files);
    if (slot !== from) return sessionStorage.removeItem(from);
    if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
    changed();
  }
  if (question && !question.approval && isYes(text)) return { content: "", files, onAccepted };
  return { content: text.trim() ? text : files.map(({ name }) => name).join(", "), files, onAccepted };
}

/** `owner` is given when the conversation is somebody else's, and `asked` when a question waits. */
export function setStatus(status, owner, asked) {
  const hadFocus = document.activeElement;
  question = owner ? null : asked;
  box.disabled = Boolean(owner);
  box.placeholder = owner ? `Only ${owner} can write here` : PROMPTS[asked?.by ? "running" : status];
  $("stop").hidden = status === "idle";
  $("send").hidden = status === "running" || Boolean(asked?.by) || box.disabled;
  $("attach").hidden = box.disabled;
  warn();
  if (hadFocus?.hidden) focus();
}

export function focus() {
  (touch.matches || box.disabled ? $("thread") : box).focus(); // a phone's keyboard would cover the answer
}

export function submitOnEnter(field) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || touch.matches) return;
    event.preventDefault();
    field.form.requestSubmit();
  });
}

box.addEventListener("input", changed);
submitOnEnter(box);

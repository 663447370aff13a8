// The message box. What is typed stays, across reloads too, until the server has accepted it.

import { $ } from "./dom.js";

const PROMPTS = {
  idle: "Message the team",
  running: "Your next message",
  waiting: "Type a correction",
};
const touch = matchMedia("(pointer: coarse)");
const box = $("message");
let slot = null;

function changed() {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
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
  slot = `tertulia.draft:${location.pathname}:${name}`;
  if (!carry) box.value = sessionStorage.getItem(slot) ?? "";
  changed();
}

/** Gives a function to call once `text` is accepted. By then the person may have typed on, or gone elsewhere. */
export function sending(text) {
  const from = slot;
  return () => {
    if (slot !== from) return sessionStorage.removeItem(from);
    if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
    changed();
  };
}

/** `owner` is given when the conversation is somebody else's. */
export function setStatus(status, owner) {
  const hadFocus = document.activeElement;
  box.disabled = Boolean(owner);
  box.placeholder = owner ? `Only ${owner} can write here` : PROMPTS[status];
  $("stop").hidden = status === "idle";
  $("send").hidden = status === "running" || box.disabled;
  if (hadFocus?.hidden) focus();
}

export function focus() {
  (touch.matches || box.disabled ? $("thread") : box).focus(); // a phone's keyboard would cover the answer
}

box.addEventListener("input", changed);
box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || touch.matches) return;
  event.preventDefault();
  $("composer").requestSubmit();
});

// Code blocks: coloured, with a copy button.

import { announce, el, icon } from "./dom.js";
import bash from "./vendor/highlight.js/bash.min.js";
import hljs from "./vendor/highlight.js/core.min.js";
import javascript from "./vendor/highlight.js/javascript.min.js";
import json from "./vendor/highlight.js/json.min.js";
import python from "./vendor/highlight.js/python.min.js";
import sql from "./vendor/highlight.js/sql.min.js";

const MOST_COLOURED = 10_000; // characters; longer code would hold up the page

for (const [name, grammar] of Object.entries({ bash, javascript, json, python, sql })) {
  hljs.registerLanguage(name, grammar);
}

const span = (node) =>
  typeof node === "string" ? node : el("span", { "data-scope": node.scope?.split(".")[0] }, node.children.map(span));

function coloured(text, language) {
  if (text.length > MOST_COLOURED || !hljs.getLanguage(language)) return text;
  return span(hljs.highlight(text, { language })._emitter.rootNode); // its tree, so that no HTML is parsed
}

/** A call with the letters that JSON escaped put back: José. Whatever is invisible, or has a meaning in JSON, stays escaped. */
export const readable = (call) =>
  call.replace(/\\\\|\\ud[89ab]\p{AHex}{2}\\u\p{AHex}{4}|\\u\p{AHex}{4}/giu, (escape) => {
    const character = JSON.parse(`"${escape.toLowerCase()}"`);
    return /[\p{ASCII}\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/u.test(character) ? escape : character;
  });

export const callBlock = (call) => codeBlock(readable(call), "python", "tool call");

export function codeBlock(text, language, label = language || "text") {
  // Marks that reorder text could make code read differently from how it runs.
  const shown = text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);
  const code = el("code", {}, coloured(shown, language));
  const button = el("button", { class: "quiet", "aria-label": "Copy code", onclick: copy }, icon("copy"), "Copy");

  async function copy() {
    let outcome = "Copied";
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      getSelection().selectAllChildren(code); // browsers keep the clipboard from pages on plain HTTP
      outcome = "Selected";
    }
    announce(outcome);
    button.replaceChildren(icon("check"), outcome);
    setTimeout(() => button.replaceChildren(icon("copy"), "Copy"), 1500);
  }

  const bar = el("div", { class: "bar" }, el("span", {}, label), button);
  return el("div", { class: "code", dir: "ltr" }, bar, el("pre", { tabindex: 0 }, code));
}

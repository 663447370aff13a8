// TeX formulas: finding them in Markdown, and typesetting them as MathML. The typesetter loads at the first one.

import { el } from "./dom.js";

// A dollar sign that could be a price or a shell variable is not a formula's: "$5 and $10", "$HOME/$USER".
const INLINE = [
  { pattern: /\$\$([^$`]{1,2000})\$\$/y, display: true },
  { pattern: /\$(?!\s)([^$`\n]{1,500})(?<![\s\\(])\$(?![\p{Script=Latin}\d{(])/uy, display: false },
  { pattern: /\\\(([^`]{1,2000}?)\\\)/y, display: false },
  { pattern: /\\\[(?=[^\]]{0,2000}[\\^_=][^\]])([^`]{1,2000}?)\\\]/y, display: true }, // "\[1\]" is a citation
];
const isPrice = (text) => /^\d/.test(text) && /\s\W*\p{L}{2}/u.test(text) && !/[\\^_=]/.test(text); // "$10 (US$)"
const CLOSERS = { $$: "$$", "\\[": "\\]" };
const MOST_LINES = 100;

function inlineRule(state, silent) {
  for (const { pattern, display } of INLINE) {
    pattern.lastIndex = state.pos;
    const match = pattern.exec(state.src);
    if (!match || pattern.lastIndex > state.posMax || (match[0][0] === "$" && isPrice(match[1]))) continue;
    if (!silent)
      Object.assign(state.push("formula", "", 0), { content: match[1], markup: match[0], meta: { display } });
    state.pos = pattern.lastIndex;
    return true;
  }
  return false;
}

/** A formula between two lines of delimiters. Its own lines may look like lists or underlined headings. */
function blockRule(state, first, end, silent) {
  const line = (number) => state.src.slice(state.bMarks[number] + state.tShift[number], state.eMarks[number]).trim();
  const opener = line(first);
  if (!Object.hasOwn(CLOSERS, opener)) return false;
  const lines = [];
  for (let number = first + 1; number < Math.min(end, first + MOST_LINES) && line(number); number++) {
    if (line(number) !== CLOSERS[opener]) {
      lines.push(line(number));
      continue;
    }
    if (silent) return true;
    const content = lines.join("\n");
    const markup = `${opener}\n${content}\n${CLOSERS[opener]}`;
    Object.assign(state.push("formula", "", 0), { content, markup, meta: { display: true }, map: [first, number + 1] });
    state.line = number + 1;
    return true;
  }
  return false;
}

/** Whether the last lines of a text that is still growing may turn out to be one formula. */
export const mayEndInFormula = (text) => /^[ \t]*(\$\$|\\\[)[ \t]*$/m.test(text.slice(text.lastIndexOf("\n\n") + 1));

/** A plugin for markdown-it. */
export function formulas(parser) {
  parser.inline.ruler.before("escape", "formula", inlineRule);
  parser.block.ruler.before("fence", "formula", blockRule, { alt: ["paragraph", "list"] });
}

let loading = null;

function load() {
  const url = (name) => new URL(`vendor/temml/${name}`, import.meta.url);
  return (loading ??= new Promise((onload) => {
    const styles = el("link", { rel: "stylesheet", href: url("Temml-Local.css") });
    document.head.append(styles, el("script", { src: url("temml.min.js"), onload }));
  }));
}

/** Until it is typeset, or if it cannot be, a formula shows as it was written. */
export function formula({ content, markup, meta: { display } }) {
  const node = el("span", { class: display ? "formula display" : "formula", dir: "ltr", title: content }, markup);
  function typeset() {
    try {
      window.temml.render(content, node, { displayMode: display, throwOnError: true, maxSize: [20, 200] });
    } catch {
      node.textContent = markup;
    }
    // \label and \ref would give the page an id and a link of the model's choosing.
    for (const part of node.querySelectorAll("[id], [href]"))
      for (const name of ["id", "href"]) part.removeAttribute(name);
  }
  if (window.temml) typeset();
  else load().then(typeset);
  return node;
}

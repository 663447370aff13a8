// Model text as DOM nodes, built from the parser's tokens. Raw HTML stays text, and no image is fetched from a URL.

import { codeBlock } from "./code.js";
import { el, paced } from "./dom.js";
import { formula, formulas, mayEndInFormula } from "./formulas.js";
import MarkdownIt from "./vendor/markdown-it/markdown-it.esm.min.mjs";

const DEEPEST = 40; // deeper markup is flattened, since thousands of nested elements crash a tab
const parser = new MarkdownIt({ html: false, linkify: true, breaks: true }).use(formulas);
parser.linkify.set({ fuzzyLink: false }); // "plot.py" is not a site in Paraguay

// Arithmetic and Python are not emphasis: 3*4*5, 2**10, (a+b)*(c+d), __init__.py.
const BEFORE_OPERATOR = /[\p{Script=Latin}\p{Script=Greek}\p{N})\]]/u;
const AFTER_OPERATOR = /[\p{Script=Latin}\p{Script=Greek}\p{N}([]/u;

parser.inline.State = class extends parser.inline.State {
  scanDelims(start, canSplitWord) {
    const run = super.scanDelims(start, canSplitWord);
    const [before, after] = [this.src.charAt(start - 1), this.src.charAt(start + run.length)];
    if (this.src[start] === "*" && BEFORE_OPERATOR.test(before) && AFTER_OPERATOR.test(after)) {
      const endsBoldLetters = run.length === 2 && /^\p{L}{2}$/u.test(before + after); // **A**ctive
      return { ...run, can_open: false, can_close: endsBoldLetters };
    }
    return /^__[a-z]+__/.test(this.src.slice(start, start + 40)) ? { ...run, can_open: false } : run;
  }
};

const isRemote = (href) => /^(https?:\/\/|mailto:)/i.test(href);

/** A link that leaves the page is live. Any other is plain text, which `onPath` may turn into one of our files. */
function link(href, onPath, alt) {
  if (isRemote(href)) return el("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" });
  const node = el("span");
  onPath?.({ node, path: parser.utils.lib.mdurl.decode(href, ""), alt });
  return node;
}

function opened(token, onPath) {
  if (token.tag === "a") return link(token.attrGet("href"), onPath);
  if (token.tag === "h1") return el("h2"); // the page has the h1
  const align = token.attrGet("style")?.replace("text-align:", "");
  return el(token.tag, { start: token.attrGet("start"), class: align, tabindex: token.tag === "table" ? 0 : null });
}

function image(token, onPath) {
  const source = token.attrGet("src");
  const node = link(source, onPath, token.content);
  node.append(`[Image: ${token.content || source}]`);
  return node;
}

function leaf(token, onPath) {
  switch (token.type) {
    case "inline":
      return build(token.children, onPath);
    case "fence":
    case "code_block":
      return codeBlock(token.content.replace(/\n$/, ""), token.info.trim().split(/\s/)[0]);
    case "code_inline":
      return el("code", {}, token.content);
    case "formula":
      return formula(token);
    case "image":
      return image(token, onPath);
    case "hr":
    case "softbreak":
    case "hardbreak":
      return el(token.tag);
    default:
      return token.content;
  }
}

function build(tokens, onPath) {
  const open = [new DocumentFragment()];
  for (const token of tokens) {
    const parent = open.at(-1);
    if (token.hidden) continue;
    if (token.nesting > 0) open.push(open.length > DEEPEST ? parent : parent.appendChild(opened(token, onPath)));
    else if (token.nesting < 0) open.pop();
    else parent.append(leaf(token, onPath));
  }
  return open[0];
}

/** `onPath` gets `{node, path, alt}` for each link or image that may name a file. Only an image has an `alt`. */
export const prose = (text, onPath) =>
  el("div", { class: "prose", dir: "auto" }, build(parser.parse(text, {}), onPath));

/** Text that arrives in pieces. Finished blocks are drawn once, so a long answer costs no more at its end. */
export class Draft {
  #id = null;
  #dropped = null;
  #tail = "";
  #tailNodes = [];
  #drawSoon = paced(() => this.#draw());

  constructor(node) {
    this.node = node;
  }

  add({ draft, text, first = true }) {
    if (draft === this.#dropped) return;
    if (draft !== this.#id && !first) return; // its start was missed, so wait for the whole
    if (draft !== this.#id) this.clear();
    this.#id = draft;
    this.#tail += text;
    this.#drawSoon();
  }

  /** This draft is over: its text is void, or is shown elsewhere. */
  drop(draft) {
    this.#dropped = draft;
    if (draft === this.#id) this.clear();
  }

  clear() {
    [this.#id, this.#tail, this.#tailNodes] = [null, "", []];
    this.node.replaceChildren();
  }

  #draw() {
    const tokens = parser.parse(this.#tail, {});
    const starts = tokens.filter((token) => token.level === 0 && token.map);
    const unsettled = starts.at(-2); // the last line may yet turn out to belong to the block before it
    const cut = mayEndInFormula(this.#tail) ? 0 : Math.max(0, tokens.indexOf(unsettled));
    const tail = build(tokens.slice(cut));
    for (const node of this.#tailNodes) node.remove();
    this.#tailNodes = [...tail.childNodes];
    this.node.append(build(tokens.slice(0, cut)), tail);
    this.node.getBoundingClientRect(); // lay it out now, so that the pace allows for that cost too
    if (!cut) return;
    const lines = this.#tail.split(/(?<=\r(?!\n)|\n)/); // each keeps its ending, since a piece may stop inside a CRLF
    this.#tail = lines.slice(unsettled.map[0]).join("");
  }
}

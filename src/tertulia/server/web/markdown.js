// Model text as DOM nodes, built from the parser's tokens. Raw HTML stays text, and no image is fetched from a URL.

import { codeBlock } from "./code.js";
import { el, paced } from "./dom.js";
import MarkdownIt from "./vendor/markdown-it/markdown-it.esm.min.mjs";

const DEEPEST = 40; // deeper markup is flattened, since thousands of nested elements crash a tab
const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
parser.linkify.set({ fuzzyLink: false }); // "plot.py" is not a site in Paraguay

function link(href) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return el("span");
  return el("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" });
}

function opened(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  if (token.tag === "h1") return el("h2"); // the page has the h1
  const align = token.attrGet("style")?.replace("text-align:", "");
  return el(token.tag, { start: token.attrGet("start"), class: align, tabindex: token.tag === "table" ? 0 : null });
}

function image(token, pictureOf) {
  const source = token.attrGet("src");
  const picture = pictureOf?.(parser.normalizeLinkText(source), token.content);
  if (picture) return picture;
  const node = link(source);
  node.append(`[Image: ${token.content || source}]`);
  return node;
}

function leaf(token, pictureOf) {
  switch (token.type) {
    case "inline":
      return build(token.children, pictureOf);
    case "fence":
    case "code_block":
      return codeBlock(token.content.replace(/\n$/, ""), token.info.trim().split(/\s/)[0]);
    case "code_inline":
      return el("code", {}, token.content);
    case "image":
      return image(token, pictureOf);
    case "hr":
    case "softbreak":
    case "hardbreak":
      return el(token.tag);
    default:
      return token.content;
  }
}

function build(tokens, pictureOf) {
  const open = [new DocumentFragment()];
  for (const token of tokens) {
    if (token.hidden) continue;
    if (token.nesting > 0) open.push(open.length > DEEPEST ? open.at(-1) : open.at(-1).appendChild(opened(token)));
    else if (token.nesting < 0) open.pop();
    else open.at(-1).append(leaf(token, pictureOf));
  }
  return open[0];
}

/** `pictureOf(path, alt)` may give a node for an image that is one of the conversation's own files. */
export const prose = (text, pictureOf) =>
  el("div", { class: "prose", dir: "auto" }, build(parser.parse(text, {}), pictureOf));

/** Text that arrives in pieces. Finished blocks are drawn once, so a long answer costs no more at its end. */
export class Draft {
  #id = null;
  #tail = "";
  #tailNodes = [];
  #drawSoon = paced(() => this.#draw());

  constructor(node) {
    this.node = node;
  }

  add({ draft, text, first = true }) {
    if (draft !== this.#id && !first) return; // its start was missed, so wait for the whole
    if (draft !== this.#id) this.clear();
    this.#id = draft;
    this.#tail += text;
    this.#drawSoon();
  }

  clear() {
    [this.#id, this.#tail, this.#tailNodes] = [null, "", []];
    this.node.replaceChildren();
  }

  #draw() {
    const tokens = parser.parse(this.#tail, {});
    const starts = tokens.filter((token) => token.level === 0 && token.map);
    const unsettled = starts.at(-2); // the last line may yet turn out to belong to the block before it
    const cut = Math.max(0, tokens.indexOf(unsettled));
    const tail = build(tokens.slice(cut));
    for (const node of this.#tailNodes) node.remove();
    this.#tailNodes = [...tail.childNodes];
    this.node.append(build(tokens.slice(0, cut)), tail);
    this.node.getBoundingClientRect(); // lay it out now, so that the pace allows for that cost too
    if (cut)
      this.#tail = this.#tail
        .split(/\r\n?|\n/)
        .slice(unsettled.map[0])
        .join("\n");
  }
}

// A conversation's files. Bitmaps show inline; anything else, HTML and SVG included, can only be saved.

import { filePath, json, pathOf, request } from "./api.js";
import { $, complain, el, icon } from "./dom.js";
import { prose } from "./markdown.js";

const isPicture = (path) => /\.(png|jpe?g|gif|webp)$/i.test(path);
const baseName = (path) => path.split("/").pop();

export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["bytes", "kB", "MB", "GB"][power]}`;
}

/** The file that a model means. It may put a folder of its own invention in front, or leave the real one out. */
function meant(named, paths) {
  const endings = paths.filter((path) => `/${named}`.endsWith(`/${path}`));
  if (endings.length) return endings.reduce((one, other) => (other.length > one.length ? other : one));
  const namesakes = paths.filter((path) => baseName(path) === baseName(named));
  return namesakes.length === 1 ? namesakes[0] : null;
}

export class Files {
  /** They are the files as `turn` left them, or with no turn, as they are now. */
  constructor(id, signal, turn) {
    this.id = id;
    this.signal = signal;
    this.query = turn === undefined ? "" : `?turn=${turn}`;
  }

  at(turn) {
    return new Files(this.id, this.signal, turn);
  }

  async #list() {
    return (await json(pathOf(this.id, "files") + this.query, { signal: this.signal })).files;
  }

  async read(path) {
    return (await request(filePath(this.id, path) + this.query, { signal: this.signal })).blob();
  }

  async #url(path) {
    const blob = await this.read(path);
    // A blob URL has this page's origin, so it must never have a type that a browser would run.
    const type = /^image\/(png|jpeg|gif|webp)$/.test(blob.type) ? blob.type : "application/octet-stream";
    const url = URL.createObjectURL(new Blob([blob], { type }));
    this.signal.addEventListener("abort", () => URL.revokeObjectURL(url));
    return url;
  }

  download(path, label = path, style = "file") {
    const save = (href) => el("a", { href, download: baseName(path) }).click();
    const onclick = () => this.#url(path).then(save, complain);
    const name = el("span", {}, label);
    return el("button", { class: style, "aria-label": `Download ${path}`, onclick }, icon("download"), name);
  }

  #picture(path, alt) {
    const fallBack = () => figure.replaceWith(this.download(path));
    const image = el("img", { alt: alt || path, onerror: fallBack });
    const figure = el("figure", {}, image, el("figcaption", {}, this.download(path)));
    this.#url(path).then((url) => (image.src = url), fallBack);
    return figure;
  }

  /** An answer's text with the files that it names in their places, followed by the rest of those that it `made`. */
  answer(text, made) {
    const mentions = [];
    const body = text && prose(text, (mention) => mentions.push(mention));
    const rest = el("div", { class: "files" });
    this.#place(mentions, made).then((shown) => {
      const left = made.filter((path) => !shown.has(path));
      rest.append(...left.filter(isPicture).map((path) => this.#picture(path)));
      rest.append(...left.filter((path) => !isPicture(path)).map((path) => this.download(path)));
    });
    return [body, rest];
  }

  /** Gives the paths that need not be offered again. */
  async #place(mentions, made) {
    const needsList = mentions.some(({ path }) => !made.includes(path));
    const listed = needsList ? await this.#list().catch(() => []) : [];
    const paths = [...new Set([...made, ...listed.map(({ path }) => path)])];
    const shown = new Set();
    for (const { node, path: named, alt } of mentions) {
      const path = meant(named.replace(/^sandbox:|#page=\d+$/g, ""), paths);
      if (!path) continue;
      const isImage = alt !== undefined;
      if (!isImage) node.replaceWith(this.download(path, node.textContent || path, "file link"));
      else node.replaceWith(isPicture(path) ? this.#picture(path, alt) : this.download(path));
      if (isImage || !isPicture(path)) shown.add(path);
    }
    return shown;
  }

  async showAll() {
    const files = await this.#list();
    const row = (file) => el("li", {}, this.download(file.path), el("span", { class: "hint" }, size(file.size)));
    $("file-list").replaceChildren(...files.map(row));
    $("no-files").hidden = files.length > 0;
    $("files").showModal();
  }
}

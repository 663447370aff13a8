// Files that generated code made. Bitmaps show inline; anything else, HTML and SVG included, can only be saved.

import { pathOf, request } from "./api.js";
import { complain, el, icon } from "./dom.js";

export const isPicture = (path) => /\.(png|jpe?g|gif|webp)$/i.test(path);

export class Files {
  constructor(id, signal) {
    this.id = id;
    this.signal = signal;
  }

  async #load(path) {
    const response = await request(pathOf(this.id, "files", ...path.split("/")), { signal: this.signal });
    const blob = await response.blob();
    // A blob URL has this page's origin, so it must never have a type that a browser would run.
    const type = /^image\/(png|jpeg|gif|webp)$/.test(blob.type) ? blob.type : "application/octet-stream";
    const url = URL.createObjectURL(new Blob([blob], { type }));
    this.signal.addEventListener("abort", () => URL.revokeObjectURL(url));
    return url;
  }

  download(path) {
    const save = (href) => el("a", { href, download: path.split("/").pop() }).click();
    const onclick = () => this.#load(path).then(save, complain);
    const name = el("span", {}, path);
    return el("button", { class: "file", "aria-label": `Download ${path}`, onclick }, icon("download"), name);
  }

  picture(path, alt) {
    const fallBack = () => figure.replaceWith(this.download(path));
    const image = el("img", { alt: alt || path, onerror: fallBack });
    const figure = el("figure", {}, image, el("figcaption", {}, this.download(path)));
    this.#load(path).then((url) => (image.src = url), fallBack);
    return figure;
  }
}

// Files that wait in the message box: chosen, dropped or pasted. They are uploaded when the message is sent.

import { $, announce, complain, el, iconButton } from "./dom.js";
import { size } from "./files.js";

const waiting = new Map(); // by the name of the draft that they belong to
let slot = null;

export const files = () => waiting.get(slot) ?? [];

function chip(file) {
  function drop() {
    remove([file]);
    $("message").focus();
  }
  const name = el("span", { dir: "auto" }, file.name);
  return el(
    "li",
    { class: "file" },
    name,
    el("small", {}, size(file.size)),
    iconButton("close", `Remove ${file.name}`, drop),
  );
}

const draw = () => $("attached").replaceChildren(...files().map(chip));

/** Every pasted picture is called image.png, and none may replace another. */
function withFreeName(file) {
  let name = file.name;
  for (let number = 2; files().some((other) => other.name === name); number++) {
    name = file.name.replace(/(\.[^.]*)?$/, `-${number}$1`);
  }
  return name === file.name ? file : new File([file], name);
}

function add(added) {
  if ($("message").disabled) return;
  for (const file of added) waiting.set(slot, [...files(), withFreeName(file)]);
  draw();
  announce(`Attached ${[...added].map(({ name }) => name).join(", ")}`);
}

export function remove(gone) {
  for (const [name, kept] of waiting)
    waiting.set(
      name,
      kept.filter((file) => !gone.includes(file)),
    );
  draw();
}

/** As `composer.use`. */
export function use(name, { carry }) {
  if (carry) {
    waiting.set(name, files());
    waiting.delete(slot);
  }
  slot = name;
  draw();
}

$("attach").addEventListener("click", () => $("chooser").click());
$("chooser").addEventListener("change", ({ target }) => {
  add(target.files);
  target.value = "";
  $("message").focus();
});
$("message").addEventListener("paste", (event) => {
  const { files: pasted, types } = event.clipboardData;
  const isCopiedText = types.includes("text/html") && types.includes("text/plain"); // cells come with a picture of them
  if (!pasted.length || isCopiedText) return;
  event.preventDefault();
  add(pasted);
});

function onDrag(type, isOver, handle) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault(); // else the browser would leave the page to show the file
    $("composer").classList.toggle("dropping", isOver);
    handle?.(event.dataTransfer);
  });
}

onDrag("dragover", true);
onDrag("dragleave", false);
onDrag("drop", false, ({ items, files: dropped }) => {
  const hasFolder = [...items].some((item) => item.webkitGetAsEntry()?.isDirectory);
  if (hasFolder) complain(new Error("A folder cannot be attached. Drop its files, or a zip of it."));
  else if (!$("app").hidden) add(dropped);
});

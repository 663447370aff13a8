// Signing in, and choosing the conversation from the address.

import { access, json } from "./api.js";
import * as composer from "./composer.js";
import { Conversation } from "./conversation.js";
import { $, complain, icon } from "./dom.js";
import * as inspector from "./inspector.js";
import * as panels from "./panels.js";
import * as sidebar from "./sidebar.js";

const KEY = `tertulia.key:${location.pathname}`;
const LIST_REFRESH = 15_000;

let me = null;
let conversation = null;

function forgetKey() {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY);
}

function showDoor(error) {
  conversation?.close();
  me = conversation = null;
  $("confirm").close();
  $("app").hidden = true;
  $("door").hidden = false;
  $("door-error").textContent = error?.message ?? "";
  $("key").focus();
}

async function signIn(key, storage) {
  // Pasted keys bring spaces along, and a header holds only ASCII.
  access.key = key.trim().replace(/[^ -~]/g, "?");
  try {
    const user = await json("me");
    inspector.start(user.role === "operator" ? await json("team") : null);
    me = user;
  } catch (error) {
    $("key").value = key;
    return showDoor(error);
  }
  storage.setItem(KEY, key);
  $("key").value = "";
  $("door").hidden = true;
  $("app").hidden = false;
  $("team-name").textContent = me.team;
  panels.start(me);
  sidebar.start(me);
  open(new URLSearchParams(location.hash.slice(1)).get("c"));
}

async function open(id) {
  conversation?.close();
  complain();
  sidebar.select(id);
  panels.closeDrawer();
  conversation = new Conversation(me, id);
  composer.focus();
  try {
    await conversation.loaded;
  } catch (error) {
    if (error.status !== 404) return complain(error);
    history.replaceState(null, "", "#");
    open(null);
    complain(new Error("That conversation has been deleted, or is not yours."));
  }
}

function route() {
  const linked = location.hash.match(/^#key=(.+)/)?.[1];
  if (linked) {
    history.replaceState(null, "", location.pathname + location.search);
    return signIn(new URLSearchParams(`key=${linked.replace(/[+&]/g, encodeURIComponent)}`).get("key"), sessionStorage);
  }
  if (me) return open(new URLSearchParams(location.hash.slice(1)).get("c"));
  const key = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
  return key ? signIn(key, sessionStorage) : showDoor();
}

function onSubmit(id, handle) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

access.onRefused = (error) => {
  forgetKey();
  showDoor(me ? new Error("Your key is no longer accepted. Sign in again: what you typed is kept.") : error);
};

onSubmit("door-form", () => signIn($("key").value, $("remember").checked ? localStorage : sessionStorage));
onSubmit("composer", () => $("message").value.trim() && conversation.send($("message").value, { typed: true }));
$("stop").addEventListener("click", ({ detail }) => detail < 2 && conversation.stop()); // not a double click on Send
$("skip").addEventListener("click", () => $("message").focus());
$("new").addEventListener("click", () => (conversation.id ? (location.hash = "") : open(null)));
$("dismiss").addEventListener("click", () => {
  complain();
  composer.focus();
});
$("sign-out").addEventListener("click", () => {
  forgetKey();
  for (const name of Object.keys(sessionStorage)) if (name.startsWith("tertulia.")) sessionStorage.removeItem(name);
  location.replace(location.pathname); // a fresh page holds nothing of theirs
});
for (const node of document.querySelectorAll("[data-icon]")) node.prepend(icon(node.dataset.icon));

const refreshList = () => me && !document.hidden && sidebar.refresh();
setInterval(refreshList, LIST_REFRESH);
document.addEventListener("visibilitychange", refreshList);
addEventListener("hashchange", route);
route();

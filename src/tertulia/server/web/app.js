// Signing in, and choosing the conversation from the address.

import { access, json } from "./api.js";
import * as approvals from "./approvals.js";
import * as composer from "./composer.js";
import { Conversation } from "./conversation.js";
import { $, complain, icon, onSubmit } from "./dom.js";
import * as inspector from "./inspector.js";
import * as keys from "./keys.js";
import * as panels from "./panels.js";
import * as sidebar from "./sidebar.js";
import * as spend from "./spend.js";

const LIST_REFRESH = 15_000;

let me = null;
let conversation = null;

const idInAddress = () => new URLSearchParams(location.hash.slice(1)).get("c");
const startAfresh = () => location.replace(location.pathname); // a fresh page holds nothing of the last person's

function showDoor(error) {
  conversation?.close();
  me = conversation = null;
  document.querySelector("dialog[open]")?.close();
  $("app").hidden = true;
  $("door").hidden = false;
  $("door-error").textContent = error?.message ?? "";
  $("key").focus();
}

/** `keeping` is given for a key that is not stored yet: see `keys.keep`. */
async function signIn(key, keeping) {
  // Pasted keys bring spaces along, and a header holds only ASCII.
  access.key = key.trim().replace(/[^ -~]/g, "?");
  conversation?.close();
  me = null;
  try {
    me = await json("me");
  } catch (error) {
    $("key").value = key;
    return showDoor(key || error.status !== 401 ? error : null);
  }
  if (keeping) keys.keep(access.key, keeping);
  $("key").value = "";
  $("door").hidden = true;
  $("app").hidden = false;
  $("sign-out").hidden = !access.key;
  $("team-name").textContent = me.team;
  for (const part of [inspector, panels, sidebar, approvals, spend]) part.start(me);
  open(idInAddress());
}

function open(id) {
  conversation?.close();
  complain();
  sidebar.select(id);
  panels.closeDrawer();
  conversation = new Conversation(me, id, () => leaveMissing(id ?? conversation.id));
  composer.focus();
}

function leaveMissing(id) {
  history.replaceState(null, "", "#");
  open(null);
  composer.discard(`${me.name}:${id}`);
  sidebar.refresh();
  complain(new Error("That conversation has been deleted, or is not yours."));
}

function route() {
  const linked = location.hash.match(/^#key=(.+)/)?.[1];
  if (linked) {
    history.replaceState(null, "", location.pathname + location.search);
    const key = new URLSearchParams(`key=${linked.replace(/[+&]/g, encodeURIComponent)}`).get("key");
    return signIn(key, { remember: false });
  }
  if (me) return open(idInAddress());
  return signIn(keys.stored()); // with no key, the application's own cookie may do
}

function refreshLists() {
  if (!me || document.hidden) return;
  sidebar.refresh();
  approvals.refresh();
}

access.onRefused = () => {
  keys.forget(access.key);
  if (me) showDoor(new Error("Your key is no longer accepted. Sign in again: what you typed is kept."));
};
keys.watch(() => me && keys.stored() !== access.key && startAfresh());

onSubmit($("door-form"), () => signIn($("key").value, { remember: $("remember").checked }));
onSubmit($("composer"), () => conversation.submit());
$("stop").addEventListener("click", ({ detail }) => detail < 2 && conversation.stop()); // not a double click on Send
$("rename").addEventListener("click", () => conversation.rename());
$("show-files").addEventListener("click", () => conversation.showFiles());
$("skip").addEventListener("click", () => $("message").focus());
$("new").addEventListener("click", () => (conversation.id ? (location.hash = "") : open(null)));
$("dismiss").addEventListener("click", () => {
  complain();
  composer.focus();
});
$("sign-out").addEventListener("click", () => {
  keys.signOutEverywhere();
  startAfresh();
});
for (const node of document.querySelectorAll("[data-icon]")) node.prepend(icon(node.dataset.icon));
for (const node of document.querySelectorAll("[data-closes]")) node.onclick = () => node.closest("dialog").close();

setInterval(refreshLists, LIST_REFRESH);
document.addEventListener("visibilitychange", refreshLists);
addEventListener("hashchange", route);
route();

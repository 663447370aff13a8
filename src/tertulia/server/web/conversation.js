// The open conversation: loads it, follows its events, and sends to it.

import { follow, json, pathOf } from "./api.js";
import * as composer from "./composer.js";
import { $, complain, showDialog } from "./dom.js";
import { Files } from "./files.js";
import * as inspector from "./inspector.js";
import { Outgoing, deleteQuietly, isRefusal, resend } from "./outbox.js";
import * as sidebar from "./sidebar.js";
import * as thread from "./thread.js";

const UNTITLED = "New conversation";

const isUnsettled = (message) => message.steps?.some(({ status }) => status === "unknown");

export class Conversation {
  #life = new AbortController();
  #stream = null;
  #files = null; // set once it is loaded
  #title = "";
  #status = "idle";
  #owner = null; // set when it is somebody else's
  #question = null; // the one that waits
  #drawn = 0; // the last event that the loaded messages cover
  #heard = 0;
  #unconfirmed = null;
  #unsentId = null; // made for a first message that may not have arrived
  #request = null; // the one under way
  #hasArrived = false; // an event has shown that the server took it

  /** With no `id`, it is made on the server at the first message. `onGone` hears that there is no such conversation. */
  constructor(me, id, onGone) {
    Object.assign(this, { me, id, onGone });
    composer.use(`${me.name}:${id ?? ""}`);
    thread.show(id ? null : []);
    inspector.show(null);
    this.#setTitle(id ? "" : UNTITLED);
    this.#setStatus("idle");
    $("offline").hidden = true;
    if (id) this.#open();
    document.addEventListener("visibilitychange", () => this.#listen(), { signal: this.#life.signal });
  }

  close() {
    this.#life.abort();
  }

  async #open() {
    try {
      await this.#load();
    } catch (error) {
      if (error.status === 404) this.onGone();
      else if (!this.#life.signal.aborted) thread.showUnloaded(error, () => this.#open());
    }
  }

  async #load() {
    const { signal } = this.#life;
    const { owner, title, status, messages, last_event_id } = await json(pathOf(this.id), { signal });
    this.#hangUp();
    this.#owner = owner === this.me.name ? null : owner;
    this.#files = new Files(this.id, signal);
    this.#drawn = last_event_id;
    // The inner transcript, a running turn's steps and late results are only in the events.
    const needsHistory = this.me.role === "operator" || status === "running" || messages.some(isUnsettled);
    this.#heard = needsHistory ? 0 : last_event_id;
    thread.show(messages, { files: this.#files, me: this.me.name, act: this.#owner ? null : this.#actions });
    inspector.show(this.id, signal);
    this.#setTitle(title || UNTITLED);
    this.#setStatus(status, messages.at(-1));
  }

  #actions = {
    reply: (content, turn) => this.#send({ content, replyTo: turn }),
    retry: () =>
      this.#attempt(async () => {
        await json(`${pathOf(this.id, "retry")}?wait=false`, { method: "POST" });
      }),
    resend: (message, content) =>
      this.#attempt(async () => {
        location.hash = `c=${await resend(this.id, this.#files, message, content)}`;
        sidebar.refresh();
      }),
  };

  // Events

  /** Browsers allow six connections to a server, so a hidden tab with nothing running gives its own up. */
  #listen() {
    if (document.hidden && this.#status !== "running") {
      this.#hangUp();
    } else if (this.#files && !this.#stream) {
      this.#stream = new AbortController();
      const signal = AbortSignal.any([this.#life.signal, this.#stream.signal]);
      const listeners = { onEvent: (event) => this.#hear(event), onLink: (up) => this.#linked(up) };
      follow(this.id, this.#heard, signal, listeners).catch((error) => error.status === 404 && this.onGone());
    }
  }

  #hangUp() {
    this.#stream?.abort();
    this.#stream = null;
  }

  #linked(up) {
    $("offline").hidden = up;
    if (!up) return;
    thread.draft.clear(); // a new stream starts with the answer so far
    inspector.draft.clear();
  }

  #hear(event) {
    this.#heard = event.eventId || this.#heard;
    inspector.hear(event);
    if (event.type === "step") return thread.step(event);
    if (event.eventId && event.eventId <= this.#drawn) return;
    if (["message", "decision", "retry"].includes(event.type)) this.#began(event);
    else if (["done", "waiting", "failed"].includes(event.type)) this.#ended(event);
    else if (event.type === "progress") thread.progress(event.activity);
    else if (event.type === "token") thread.draft.add(event);
    else if (event.type === "withdrawn") thread.draft.drop(event.draft);
  }

  #began(event) {
    this.#hasArrived = true;
    if (event.content !== undefined && event.content === this.#unconfirmed?.content) this.#confirm();
    if (event.type === "message") thread.add({ ...event, role: "user" });
    else thread.retire();
    this.#setStatus("running");
    sidebar.refresh();
  }

  #ended(event) {
    thread.add({ ...event, role: "assistant", status: event.type });
    this.#setStatus(event.type === "waiting" ? "waiting" : "idle", event);
    sidebar.refresh();
  }

  #setStatus(status, lastMessage) {
    this.#status = status;
    this.#question = status === "waiting" ? lastMessage : null;
    composer.setStatus(status, this.#owner, this.#question);
    thread.progress(status === "running" ? "thinking" : null);
    this.#listen();
  }

  #setTitle(title) {
    this.#title = $("title").textContent = title;
    document.title = title ? `${title} · Tertulia` : "Tertulia";
    $("show-files").hidden = !this.#files;
    $("rename").hidden = !this.#files || Boolean(this.#owner);
  }

  // Sending

  /** One request at a time. An answer can outrun its request's receipt, and the next click must not be lost. */
  async #attempt(work) {
    if (this.#hasArrived) await this.#request;
    if (this.#request) return;
    this.#hasArrived = false;
    complain();
    this.#request = work()
      .catch((error) => this.#recover(error))
      .finally(() => (this.#request = null));
  }

  /** A conflict means that the page has fallen behind, so it catches up. */
  async #recover(error) {
    if (this.#life.signal.aborted) return;
    complain(error);
    if (this.id && [404, 409].includes(error.status)) await this.#open();
  }

  /** Send what the message box holds. */
  submit() {
    const message = composer.message();
    if (message && !this.#question?.by) this.#send({ ...message, replyTo: this.#question?.turn });
  }

  #send(message) {
    if (this.#status === "running") return;
    return this.#attempt(async () => {
      const fresh = new Outgoing(message);
      const outgoing = (this.#unconfirmed = this.#unconfirmed?.isSameAs(fresh) ? this.#unconfirmed : fresh);
      if (outgoing.files.length) thread.progress("upload");
      try {
        await (this.id ? this.#sendNext(outgoing) : this.#sendFirst(outgoing));
      } finally {
        if (outgoing.files.length && this.#status !== "running" && !this.#life.signal.aborted) thread.progress(null);
      }
    });
  }

  async #sendNext(outgoing) {
    if (!this.#files) await this.#load();
    try {
      await outgoing.sendTo(this.id);
    } catch (error) {
      if (!this.#unconfirmed) return; // its event has shown that it arrived
      if (isRefusal(error)) await outgoing.withdrawFrom(this.id);
      throw error;
    }
    if (outgoing.replyTo && outgoing.replyTo === this.#question?.turn && !this.#life.signal.aborted) thread.retire();
    this.#confirm();
  }

  async #sendFirst(outgoing) {
    const id = (this.#unsentId ??= (await json("conversations", { method: "POST" })).id);
    try {
      await outgoing.sendTo(id);
    } catch (error) {
      if (isRefusal(error) && error.status !== 409) {
        this.#unsentId = this.#unconfirmed = null;
        await deleteQuietly(pathOf(id));
      }
      throw error;
    }
    this.#confirm();
    sidebar.refresh();
    if (this.#life.signal.aborted) return;
    this.id = id;
    history.replaceState(null, "", `#c=${id}`);
    composer.use(`${this.me.name}:${id}`, { carry: true });
    sidebar.select(id);
    await this.#open();
  }

  #confirm() {
    if (!this.#unconfirmed) return;
    this.#unconfirmed.onAccepted?.();
    this.#unconfirmed = null;
    complain();
    thread.toEnd();
  }

  // The header's and the message box's buttons

  stop() {
    json(pathOf(this.id, "cancel"), { method: "POST" }).catch(complain);
  }

  showFiles() {
    this.#files.showAll().catch(complain);
  }

  async rename() {
    $("new-title").value = this.#title;
    $("new-title").select();
    if ((await showDialog($("renaming"))) !== "rename") return;
    try {
      const { title } = await json(pathOf(this.id), { method: "PATCH", body: { title: $("new-title").value } });
      if (!this.#life.signal.aborted) this.#setTitle(title);
      sidebar.refresh();
    } catch (error) {
      complain(error);
    }
  }
}

// The open conversation: loads it, follows its events, and sends to it.

import { follow, json, pathOf } from "./api.js";
import * as composer from "./composer.js";
import { $, complain } from "./dom.js";
import { Files } from "./files.js";
import * as inspector from "./inspector.js";
import * as sidebar from "./sidebar.js";
import * as thread from "./thread.js";

const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export class Conversation {
  #life = new AbortController();
  #stream = null;
  #status = "idle";
  #owner = null; // set when it is somebody else's
  #turn = 0;
  #drawn = 0; // the last event that the loaded messages cover
  #heard = 0;
  #unconfirmed = null;
  #busy = false;

  /** With no `id`, it is made on the server at the first message, so that none is left empty. */
  constructor(me, id) {
    this.me = me;
    this.id = id;
    composer.use(`${me.name}:${id ?? ""}`);
    thread.show(id ? null : []);
    inspector.show(null);
    this.#setTitle(id ? "" : "New conversation");
    this.#setStatus("idle");
    $("offline").hidden = true;
    this.loaded = id ? this.#load() : Promise.resolve();
    document.addEventListener("visibilitychange", () => this.#listen(), { signal: this.#life.signal });
  }

  close() {
    this.#life.abort();
  }

  async #load() {
    this.#begin(await json(pathOf(this.id), { signal: this.#life.signal }));
  }

  #begin({ owner, title, status, messages = [], last_event_id }) {
    const { signal } = this.#life;
    this.#owner = owner === this.me.name ? null : owner;
    this.#turn = messages.at(-1)?.turn ?? 0;
    this.#drawn = last_event_id ?? 0;
    this.#heard = this.me.role === "operator" ? 0 : this.#drawn; // the inner transcript is only in the events
    const reply = this.#owner ? null : (content) => this.send(content);
    thread.show(messages, { files: new Files(this.id, signal), reply });
    inspector.show(this.id, signal);
    this.#setTitle(title || "New conversation");
    this.begun = true;
    this.#setStatus(status);
  }

  /** Browsers allow six connections to a server, so a hidden tab with nothing running gives its own up. */
  #listen() {
    if (document.hidden && this.#status !== "running") {
      this.#stream?.abort();
      this.#stream = null;
    } else if (this.begun && !this.#stream) {
      this.#stream = new AbortController();
      const signal = AbortSignal.any([this.#life.signal, this.#stream.signal]);
      const listeners = { onEvent: (event) => this.#hear(event), onLink: (up) => this.#linked(up) };
      follow(this.id, this.#heard, signal, listeners).catch((error) => this.#lost(error));
    }
  }

  #linked(up) {
    $("offline").hidden = up;
    if (!up) return;
    thread.draft.clear(); // a new stream starts with the answer so far
    inspector.draft.clear();
  }

  #lost(error) {
    $("offline").hidden = true;
    this.#setStatus("idle");
    if (error.status === 404) complain(new Error("This conversation has been deleted."));
    sidebar.refresh();
  }

  #hear(event) {
    this.#heard = event.id || this.#heard;
    inspector.hear(event);
    if (event.id && event.id <= this.#drawn) return;
    if (event.type === "message") this.#accepted(event);
    else if (event.type === "progress") thread.progress(event.activity);
    else if (event.type === "token") thread.draft.add(event);
    else if (["done", "waiting", "failed"].includes(event.type)) {
      thread.add({ ...event, role: "assistant", status: event.type });
      this.#setStatus(event.type === "waiting" ? "waiting" : "idle");
      sidebar.refresh();
    }
  }

  async #accepted({ turn, content }) {
    if (turn <= this.#turn) return;
    this.#turn = turn;
    if (content === this.#unconfirmed?.content) this.#confirm();
    thread.add({ role: "user", turn, content });
    this.#setStatus("running");
    await sidebar.refresh();
    if (!this.#life.signal.aborted) this.#setTitle(sidebar.titleOf(this.id) ?? $("title").textContent);
  }

  #setStatus(status) {
    this.#status = status;
    composer.setStatus(status, this.#owner);
    thread.progress(status === "running" ? "thinking" : null);
    this.#listen();
  }

  #setTitle(title) {
    $("title").textContent = title;
    document.title = title ? `${title} · Tertulia` : "Tertulia";
  }

  async #create() {
    const summary = await json("conversations", { method: "POST", signal: this.#life.signal });
    this.id = summary.id;
    history.replaceState(null, "", `#c=${this.id}`);
    composer.use(`${this.me.name}:${this.id}`, { carry: true });
    sidebar.select(this.id);
    this.#begin(summary);
  }

  /** `typed` says that the content is what the message box holds. */
  async send(content, { typed = false } = {}) {
    if (this.#busy || this.#status === "running") return;
    this.#busy = true;
    complain();
    try {
      if (!this.id) await this.#create();
      else if (!this.begun) await this.#load();
      // If the last try arrived and only its answer was lost, the same key keeps it from running twice.
      const key = this.#unconfirmed?.content === content ? this.#unconfirmed.key : randomKey();
      this.#unconfirmed = { content, key, clearBox: typed ? composer.sending(content) : null };
      const options = { method: "POST", body: { content }, headers: { "Idempotency-Key": key } };
      await json(`${pathOf(this.id, "messages")}?wait=false`, options).catch((error) => {
        if (this.#unconfirmed) throw error; // else its event has shown that it arrived
      });
      this.#confirm();
    } catch (error) {
      complain(error);
    } finally {
      this.#busy = false;
    }
  }

  #confirm() {
    if (!this.#unconfirmed) return;
    this.#unconfirmed.clearBox?.();
    this.#unconfirmed = null;
    complain();
    thread.toEnd();
  }

  stop() {
    json(pathOf(this.id, "cancel"), { method: "POST" }).catch(complain);
  }
}

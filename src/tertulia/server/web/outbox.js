// Sending a message with its files, so that it runs once and a refusal leaves nothing behind.

import { filePath, json, pathOf, request } from "./api.js";

const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Whether the server surely did not take the request. After a lost connection, it may have. */
export const isRefusal = (error) => error.status >= 400 && error.status < 500;

export const deleteQuietly = (path) => request(path, { method: "DELETE" }).catch(() => {});

export class Outgoing {
  #key = randomKey(); // if a try arrived and only its answer was lost, the next one starts nothing
  #uploaded = new Set();

  constructor({ content, files = [], replyTo, onAccepted }) {
    Object.assign(this, { content, files, replyTo, onAccepted });
  }

  isSameAs({ content, files, replyTo }) {
    const hasSameFiles = files.length === this.files.length && files.every((file) => this.files.includes(file));
    return content === this.content && replyTo === this.replyTo && hasSameFiles;
  }

  async sendTo(id) {
    for (const file of this.files) if (!this.#uploaded.has(file)) await this.#upload(id, file);
    const body = { content: this.content, reply_to: this.replyTo };
    await json(`${pathOf(id, "messages")}?wait=false`, {
      method: "POST",
      body,
      headers: { "Idempotency-Key": this.#key },
    });
  }

  async #upload(id, file) {
    try {
      await request(filePath(id, file.name), { method: "PUT", body: file });
    } catch (error) {
      error.message = `${file.name}: ${error.message}`;
      throw error;
    }
    this.#uploaded.add(file);
  }

  /** Take back the uploads, which would otherwise go with the next message. */
  async withdrawFrom(id) {
    await Promise.all([...this.#uploaded].map((file) => deleteQuietly(filePath(id, file.name))));
    this.#uploaded.clear();
  }
}

/** Send a user's message again, or new words in its place, in a fork of what came before it. Gives the fork's id. */
export async function resend(id, files, { turn, files: paths = [] }, content) {
  const attached = await Promise.all(paths.map(async (path) => new File([await files.at(turn).read(path)], path)));
  const fork = await (turn > 1
    ? json(pathOf(id, "fork"), { method: "POST", body: { turn: turn - 1 } })
    : json("conversations", { method: "POST" }));
  try {
    await new Outgoing({ content, files: attached }).sendTo(fork.id);
  } catch (error) {
    if (isRefusal(error)) await deleteQuietly(pathOf(fork.id));
    throw error;
  }
  return fork.id;
}

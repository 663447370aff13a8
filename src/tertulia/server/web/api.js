// The HTTP API. Every URL is relative, so the page works under any mount prefix.

const SILENCE = 40_000; // the server sends a comment every 15 s, so a quieter stream is dead

export const access = { key: "", onRefused() {} };

class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function explain(response) {
  const { detail } = await response.json().catch(() => ({})); // a proxy's error is not JSON
  const said = typeof detail === "string" ? detail : `The server answered ${response.status}. Try again shortly.`;
  const wait = response.headers.get("Retry-After");
  if (response.status === 401) return "That key was not accepted.";
  if (response.status === 413) return `That is too large to send. ${said}`;
  if (response.status === 429 && wait) return `${said} You can try again in ${wait} s.`;
  return said;
}

/** `body` is a file, or else is sent as JSON. */
export async function request(path, { method, body, headers, signal } = {}) {
  const isJson = body && !(body instanceof Blob);
  headers = new Headers(headers);
  if (access.key) headers.set("Authorization", `Bearer ${access.key}`);
  if (isJson) headers.set("Content-Type", "application/json");
  let response;
  try {
    response = await fetch(path, {
      method,
      headers,
      signal,
      body: isJson ? JSON.stringify(body) : body,
      cache: "no-store",
    });
  } catch (error) {
    throw error.name === "AbortError" ? error : new ApiError(0, "The server cannot be reached. Try again shortly.");
  }
  if (response.ok) return response;
  const error = new ApiError(response.status, await explain(response));
  if (response.status === 401) access.onRefused();
  throw error;
}

export const json = async (path, options) => (await request(path, options)).json();

export const pathOf = (id, ...parts) => ["conversations", id, ...parts].map(encodeURIComponent).join("/");

export const filePath = (id, path) => pathOf(id, "files", ...path.split("/"));

/** The server-sent events of a response. `EventSource` would do, but it cannot send a key. */
async function* eventsOf(response, onBytes) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    onBytes();
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const field = (name) =>
        block
          .split("\n")
          .find((line) => line.startsWith(name))
          ?.slice(name.length);
      const data = field("data:");
      if (data) yield { ...JSON.parse(data), eventId: Number(field("id:") ?? 0) };
    }
  }
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Hear a conversation's events after the id `after`, reconnecting until `signal` aborts or access is refused. */
export async function follow(id, after, signal, { onEvent, onLink }) {
  for (let failures = 0; !signal.aborted; failures++) {
    const attempt = new AbortController();
    let watchdog;
    function alive() {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => attempt.abort(), SILENCE);
    }
    try {
      alive();
      const headers = after ? { "Last-Event-ID": after } : {};
      const response = await request(pathOf(id, "events"), {
        headers,
        signal: AbortSignal.any([signal, attempt.signal]),
      });
      onLink(true);
      for await (const event of eventsOf(response, alive)) {
        if (signal.aborted) return;
        [after, failures] = [event.eventId || after, 0];
        onEvent(event);
      }
    } catch (error) {
      if ([401, 403, 404].includes(error.status)) throw error;
    } finally {
      clearTimeout(watchdog);
    }
    if (failures && !signal.aborted) onLink(false); // a break that one retry mends is not worth a banner
    await sleep(Math.min(250 * 2 ** failures, 5000));
  }
}

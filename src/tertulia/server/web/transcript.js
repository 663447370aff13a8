// One turn of the inner transcript: who spoke, when and why, and what each step cost.

import { dollars, duration, hueOf, nameTag } from "./agents.js";
import { el } from "./dom.js";
import { prose } from "./markdown.js";

const REASONS = { rule: "Rule", model: "Model", fallback: "Fallback" };
const SOURCES = { opening: "opening message", person: "typed reply", tool: "tool result", code: "code output" };

const raw = (text) => el("pre", { class: "raw", tabindex: 0 }, text);
const note = (kind, ...content) => el("li", { class: `note ${kind}` }, content);
const folded = (isFine, label, text) =>
  note(isFine ? "" : "bad", el("details", {}, el("summary", {}, label), raw(text)));

function body(content, source) {
  if (!content) return el("em", {}, "An empty message");
  if (source === "tool" || source === "code") return raw(content);
  return source === "model" ? prose(content) : el("p", { class: "plain" }, content);
}

function cost({ model, prompt_tokens, completion_tokens, usd, cached, seconds }) {
  const price = cached ? "cached" : usd !== null && dollars(usd);
  const tokens = `${(prompt_tokens + completion_tokens).toLocaleString()} tokens`;
  return [model, tokens, price, duration(seconds)].filter(Boolean).join(" · ");
}

export class Turn {
  #events = [];
  #list = el("ol");
  #strip = el("span", { class: "strip", "aria-hidden": true });
  #choice = null; // why the next speaker has the floor
  #calls = []; // the model calls behind the next message

  constructor({ turn, at }) {
    this.number = turn;
    this.start = at;
    const time = el("time", {}, new Date(at * 1000).toLocaleTimeString());
    const summary = el("summary", {}, `Turn ${turn}`, this.#strip, time);
    this.node = el("details", { class: "turn", ontoggle: () => this.draw() }, summary, this.#list);
  }

  add(event) {
    this.#events.push(event);
    if (event.type === "inner") this.#strip.append(el("i", { "--hue": hueOf(event.agent), title: event.agent }));
  }

  /** A closed turn draws nothing, so a long conversation opens as fast as a short one. */
  draw() {
    if (this.node.open) this.#list.append(...this.#events.splice(0).flatMap((event) => this.#entry(event) ?? []));
  }

  #speech({ agent, to, content, source, at }) {
    const choice = this.#choice?.agent === agent && this.#choice;
    const calls = this.#calls.splice(0);
    if (choice) this.#choice = null;
    const clock = { datetime: new Date(at * 1000).toISOString(), title: new Date(at * 1000).toLocaleString() };
    const why = choice
      ? [el("span", { class: `tag ${choice.reason}` }, REASONS[choice.reason] ?? choice.reason), choice.detail]
      : [`${SOURCES[source] ?? "reply"} to `, el("bdi", {}, to)];
    return el(
      "li",
      { class: "speech", "--hue": hueOf(agent) },
      el(
        "div",
        { class: "who" },
        nameTag(agent),
        el("span", { class: "why" }, why),
        el("time", clock, `+${duration(Math.max(0, at - this.start))}`),
      ),
      body(content, source),
      calls.map((call) => el("p", { class: "cost" }, call.purpose !== "reply" && `${call.purpose}: `, cost(call))),
    );
  }

  #entry(event) {
    switch (event.type) {
      case "inner":
        return this.#speech(event);
      case "speaker":
        this.#choice = event;
        return null;
      case "model":
        this.#calls.push(event);
        return null;
      case "tool":
        return folded(
          event.succeeded,
          `${event.agent} called ${event.name} · ${duration(event.seconds)}`,
          `${event.name}(${event.arguments})\n\n${event.result}`,
        );
      case "code":
        return folded(
          event.exit_code === 0,
          `${event.agent} ran code · exit ${event.exit_code} · ${duration(event.seconds)}`,
          event.output,
        );
      case "model_error":
        return folded(false, `The model failed for ${event.agent}`, event.error);
      case "traceback":
        return folded(false, "Traceback", event.text);
      case "notice":
        return note("", event.text);
      case "waiting":
      case "failed":
      case "done": {
        const ending =
          { waiting: "Waiting for a person", failed: "Failed" }[event.type] ?? `Ended: ${event.stop_reason}`;
        const calls = this.#calls.splice(0).map((call) => note("", `${call.agent}, ${call.purpose}: ${cost(call)}`));
        return [...calls, note("end", `${ending} · ${duration(Math.max(0, event.at - this.start))}`)];
      }
      default:
        return null;
    }
  }
}

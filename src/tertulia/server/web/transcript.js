// One turn of the inner transcript: who spoke, when and why, and what each step cost.

import { dollars, duration, hueOf, nameTag } from "./agents.js";
import { readable } from "./code.js";
import { el } from "./dom.js";
import { prose } from "./markdown.js";

const REASONS = { rule: "Rule", model: "Model", fallback: "Fallback" };
const SOURCES = { opening: "opening message", person: "typed reply", tool: "tool result", code: "code output" };
const NO_RESULT = "no result when the turn ended";

const raw = (text) => el("pre", { class: "raw", tabindex: 0 }, text);
const note = (kind, ...content) => el("li", { class: `note ${kind}` }, content);
export const fold = (label, text) => el("details", {}, el("summary", {}, label), raw(text));
const folded = (isFine, label, text) => note(isFine ? "" : "bad", fold(label, text));
const spelled = ({ name, arguments: given }) => readable(`${name}(${given})`);

/** Older events have no `cause`, but a traceback ends with its exception. */
const lastLine = (text) => text.trim().split("\n").pop();

function body(content, source) {
  if (!content) return el("em", {}, "An empty message");
  if (source === "tool" || source === "code") return raw(content);
  return source === "model" ? prose(content.replace(/\[calls .*/g, readable)) : el("p", { class: "plain" }, content);
}

function cost({ model, prompt_tokens, completion_tokens, usd, cached, seconds }) {
  const price = cached ? "cached" : usd === null ? "no price" : dollars(usd);
  const tokens = `${(prompt_tokens + completion_tokens).toLocaleString()} tokens`;
  return [model, tokens, price, duration(seconds)].join(" · ");
}

function ending({ type, stop_reason, stopped_by, limit, by }) {
  if (type === "waiting") return `Waiting for ${by ?? "a person"}`;
  if (type === "failed") return "Failed";
  return stopped_by ? `Stopped by ${stopped_by}` : `Ended: ${stop_reason}${limit ? ` (${limit})` : ""}`;
}

export class Turn {
  #events = []; // not yet drawn
  #agents = new Set();
  #list = el("ol");
  #strip = el("span", { class: "strip", "aria-hidden": true });
  #nested = new Map(); // the list of each chat inside this one
  #choices = new Map(); // why an agent has the floor
  #modelCalls = []; // behind messages that are still to come
  #running = []; // tool calls with no result yet, each with its row
  #only = "";

  constructor({ turn, at }) {
    this.number = turn;
    this.start = at;
    const time = el("time", {}, new Date(at * 1000).toLocaleTimeString());
    const summary = el("summary", {}, `Turn ${turn}`, this.#strip, time);
    this.node = el("details", { class: "turn", ontoggle: () => this.draw() }, summary, this.#list);
  }

  add(event) {
    this.#events.push(event);
    this.#agents.add(event.agent);
    if (event.type === "failed") this.#strip.after(el("span", { class: "tag bad" }, "Failed"));
    if (event.type === "inner" && !event.depth) {
      this.#strip.append(el("i", { "--hue": hueOf(event.agent), title: event.agent }));
    }
  }

  /** Show only what this agent did, or with "", everything. */
  filter(agent) {
    this.#only = agent;
    this.draw();
  }

  /** A closed turn draws nothing, so a long conversation opens as fast as a short one. */
  draw() {
    this.node.hidden = Boolean(this.#only) && !this.#agents.has(this.#only);
    if (!this.node.open) return;
    for (const event of this.#events.splice(0)) {
      for (const row of [this.#entry(event) ?? []].flat()) {
        if (event.agent) row.dataset.agent = event.agent;
        this.#listFor(event).append(row);
      }
    }
    for (const row of this.#list.querySelectorAll("[data-agent]")) {
      row.hidden = Boolean(this.#only) && row.dataset.agent !== this.#only;
    }
  }

  #listFor({ chat, depth }) {
    if (!depth) return this.#list;
    if (!this.#nested.has(chat)) {
      const list = el("ol");
      const outer = [...this.#nested.values()].findLast((other) => other.depth === depth - 1)?.list ?? this.#list;
      outer.append(
        el("li", { class: "nested", role: "group", "aria-label": "Nested chat" }, el("p", {}, "Nested chat"), list),
      );
      this.#nested.set(chat, { list, depth });
    }
    return this.#nested.get(chat).list;
  }

  #speech({ agent, to, content, source, at, chat }) {
    const choice = this.#choices.get(agent);
    this.#choices.delete(agent);
    const calls = this.#modelCalls.filter((call) => call.chat === chat);
    this.#modelCalls = this.#modelCalls.filter((call) => call.chat !== chat);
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

  #toolStarted(event) {
    const row = folded(true, `${event.agent} is calling ${event.name}`, spelled(event));
    this.#running.push({ ...event, row });
    return row;
  }

  /** The result takes the place of the row that showed the call as running. */
  #toolFinished(event) {
    const remarks = [!event.succeeded && "failed", event.late && "after the turn had ended", duration(event.seconds)];
    const outcome = event.succeeded === null ? NO_RESULT : remarks.filter(Boolean).join(" · ");
    const content = fold(`${event.agent} called ${event.name} · ${outcome}`, `${spelled(event)}\n\n${event.result}`);
    const index = this.#running.findIndex((call) => spelled(call) === spelled(event));
    const row = index < 0 ? note("") : this.#running.splice(index, 1)[0].row;
    row.classList.toggle("bad", !event.succeeded);
    row.replaceChildren(content);
    return index < 0 ? row : null;
  }

  #end(event) {
    for (const call of this.#running) {
      call.row.classList.add("bad");
      call.row.replaceChildren(fold(`${call.agent} called ${call.name} · ${NO_RESULT}`, spelled(call)));
    }
    const calls = this.#modelCalls.splice(0).map((call) => note("", `${call.agent}, ${call.purpose}: ${cost(call)}`));
    return [...calls, note("end", `${ending(event)} · ${duration(Math.max(0, event.at - this.start))}`)];
  }

  #entry(event) {
    switch (event.type) {
      case "inner":
        return this.#speech(event);
      case "speaker":
        this.#choices.set(event.agent, event);
        return null;
      case "model":
        this.#modelCalls.push(event);
        return null;
      case "tool_started":
        return this.#toolStarted(event);
      case "tool":
        return this.#toolFinished(event);
      case "code":
        return folded(
          event.exit_code === 0,
          `${event.agent} ran code · ${event.exit_code === null ? NO_RESULT : `exit ${event.exit_code} · ${duration(event.seconds)}`}`,
          event.output,
        );
      case "model_error":
        return note("bad", `The model failed for ${event.agent} · ${duration(event.seconds)}: ${event.error}`);
      case "traceback":
        return note(
          "bad",
          el("p", { class: "cause" }, event.cause ?? lastLine(event.text)),
          fold("Traceback", event.text),
        );
      case "decision":
        return note("", `${event.approve ? "Approved" : "Refused"} by ${event.by}. ${event.reason}`);
      case "notice":
        return note("", event.text);
      case "waiting":
      case "failed":
      case "done":
        return this.#end(event);
      default:
        return null;
    }
  }
}

// What the team did on its way to an answer: its words, its calls and its code runs, folded.

import { el, plural } from "./dom.js";
import { prose } from "./markdown.js";

const OUTCOMES = {
  running: "is running",
  done: "finished",
  failed: "failed",
  stopped: "was stopped",
  unknown: "was still running, and may or may not have taken effect",
};

const hasCode = (text) => /^ {0,3}(```|~~~)/m.test(text ?? "");
const isAction = ({ kind }) => kind !== "text";
const wasCutShort = ({ status, stop_reason }) => status === "failed" || ["cancelled", "budget"].includes(stop_reason);

/** Whether a turn's text is no answer, but only what the team had said last. It is then shown among the steps. */
export function endsInSteps(message) {
  const { status, text, steps = [] } = message;
  return Boolean(text) && wasCutShort(message) && (status === "failed" || steps.some((step) => step.text === text));
}

function words({ text }) {
  const node = prose(text);
  for (const code of node.querySelectorAll(".code")) {
    const lines = plural(code.querySelector("pre").textContent.split("\n").length, "line");
    const fold = el("details", { class: "source" }, el("summary", {}, `Code · ${lines}`));
    code.replaceWith(fold);
    fold.append(code);
  }
  return node;
}

function action({ kind, name, status, output }) {
  const label = [kind === "call" ? el("code", {}, name) : "The code", ` ${OUTCOMES[status]}`];
  if (!output) return el("p", { class: status }, label);
  return el("details", { class: status }, el("summary", {}, label), el("pre", { class: "raw", tabindex: 0 }, output));
}

export class Steps {
  #rows = new Map(); // each step and its node, by the step's id
  #summary = el("summary");
  #list = el("ol");
  node = el("details", { class: "steps", hidden: "", open: "" }, this.#summary, this.#list);

  /** Add a step, or show the new state of one. */
  update(step) {
    const node = this.#rows.get(step.id)?.node ?? this.#list.appendChild(el("li"));
    this.#rows.set(step.id, { step, node });
    node.replaceChildren(isAction(step) ? action(step) : words(step));
    const names = new Set(this.#steps.filter(isAction).map(({ name }) => name ?? "code"));
    this.#summary.textContent = [plural(this.#rows.size, "step"), [...names].join(", ")].filter(Boolean).join(" · ");
    this.node.hidden = false;
  }

  get #steps() {
    return [...this.#rows.values()].map(({ step }) => step);
  }

  /** The steps of a turn that has ended. They stay in view if it was cut short, or if only they hold its code. */
  static of(message) {
    const { steps = [], text } = message;
    const ended = new Steps();
    const isTextAStep = endsInSteps(message);
    for (const step of steps) if (isTextAStep || !text || step.text !== text) ended.update(step);
    if (isTextAStep && !steps.some((step) => step.text === text)) ended.update({ id: "last", kind: "text", text });
    const lastCode = (isTextAStep || !hasCode(text)) && [...ended.node.querySelectorAll(".source")].at(-1);
    if (lastCode) lastCode.open = true;
    ended.node.open = Boolean(lastCode) || wasCutShort(message);
    return ended;
  }
}

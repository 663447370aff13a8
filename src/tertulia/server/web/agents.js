// How the operator is shown agents and their usage. Each keeps one colour across the graph, the table and the transcript.

import { el, plural } from "./dom.js";

const HUES = [255, 75, 35, 185, 320, 140, 355, 225, 290];
const GOLDEN_ANGLE = 137.5; // spreads any number of further hues
const hues = new Map();

export function hueOf(name) {
  if (!hues.has(name)) hues.set(name, HUES[hues.size] ?? (hues.size * GOLDEN_ANGLE) % 360);
  return hues.get(name);
}

/** A long name wraps, at its separators where it can, and is never cut short. */
export function nameTag(name) {
  const parts = name.split(/(?<=[_.-])/).flatMap((part) => [part, el("wbr")]);
  return el("bdi", { class: "agent", "--hue": hueOf(name) }, parts);
}

export const duration = (seconds) =>
  seconds < 60 ? `${seconds.toFixed(seconds < 1 ? 2 : 1)} s` : `${(seconds / 60).toFixed(1)} min`;

export const dollars = (usd) =>
  usd > 0 && usd < 0.0001 ? "<$0.0001" : `$${usd.toFixed(usd >= 1 || usd === 0 ? 2 : 4)}`;

/** What is known to have been spent. Calls with no price cost something too. */
export function spent({ known_usd, unpriced }) {
  if (!unpriced) return dollars(known_usd);
  const title = `${plural(unpriced, "call")} with no known price`;
  return el("span", { title }, known_usd ? [dollars(known_usd), el("small", {}, " and more")] : "no price");
}

/** Adds up rows of usage or of spend. */
export function total(rows) {
  const fields = ["calls", "unpriced", "prompt_tokens", "completion_tokens", "known_usd", "seconds"];
  return Object.fromEntries(fields.map((field) => [field, rows.reduce((sum, row) => sum + (row[field] ?? 0), 0)]));
}

export const usageCells = (row) => [
  ...[row.calls, row.prompt_tokens, row.completion_tokens].map((count) => count.toLocaleString()),
  spent(row),
];

// Each agent keeps one colour across the graph, the table and the transcript.

import { el } from "./dom.js";

const HUES = [255, 75, 35, 185, 320, 140, 355, 225, 290];
const hues = new Map();

export function hueOf(name) {
  if (!hues.has(name)) hues.set(name, HUES[hues.size % HUES.length]);
  return hues.get(name);
}

export const nameTag = (name) => el("bdi", { class: "agent", title: name, "--hue": hueOf(name) }, name);

export const duration = (seconds) =>
  seconds < 60 ? `${seconds.toFixed(seconds < 1 ? 2 : 1)} s` : `${(seconds / 60).toFixed(1)} min`;

export function dollars(usd) {
  if (usd === null) return "unknown";
  return usd > 0 && usd < 0.0001 ? "<$0.0001" : `$${usd.toFixed(usd >= 1 || usd === 0 ? 2 : 4)}`;
}

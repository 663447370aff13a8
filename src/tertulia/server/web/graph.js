// The speaker graph: dotted arrows for who may follow whom, solid ones for who did.

import { hueOf } from "./agents.js";
import { svg } from "./dom.js";

const WIDTH = 420;
const RADIUS = 15;
const BEND = 14; // so that the two directions between a pair do not overlap

const towards = (from, to, distance) => {
  const share = distance / Math.hypot(to.x - from.x, to.y - from.y);
  return { x: from.x + (to.x - from.x) * share, y: from.y + (to.y - from.y) * share };
};

function curve(from, to) {
  if (from === to) {
    const up = from.y > 60 ? -1 : 1;
    return `M${from.x - 8} ${from.y + up * RADIUS}c-14 ${up * 26} 30 ${up * 26} 17 ${up * 3}`;
  }
  const step = towards(from, to, BEND);
  const middle = { x: (from.x + to.x) / 2 + (step.y - from.y), y: (from.y + to.y) / 2 - (step.x - from.x) };
  const [start, end] = [towards(from, middle, RADIUS + 3), towards(to, middle, RADIUS + 7)];
  return `M${start.x} ${start.y}Q${middle.x} ${middle.y} ${end.x} ${end.y}`;
}

function arrowhead(id) {
  const size = { markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", refX: 5, refY: 4, orient: "auto" };
  return svg("marker", { id, ...size }, svg("path", { d: "M0 .5L8 4 0 7.5z" }));
}

function node({ name, count, isCurrent }, place) {
  const side = Math.abs(place.cos) < 0.3 ? 0 : Math.sign(place.cos);
  const at = side ? { x: side * (RADIUS + 9) } : { y: Math.sign(place.sin) * (RADIUS + 13) };
  return svg(
    "g",
    { class: isCurrent ? "node current" : "node", "--hue": hueOf(name), transform: `translate(${place.x} ${place.y})` },
    svg("title", {}, `${name}: spoke ${count}×`),
    svg("circle", { class: "halo", r: RADIUS + 4 }),
    svg("circle", { r: RADIUS }),
    svg("text", { class: "count" }, String(count)),
    svg("text", { ...at, "text-anchor": ["end", "middle", "start"][side + 1] }, name),
  );
}

function arrow({ from, to, count, title }, places) {
  const kind = count ? "taken" : "allowed";
  const look = { class: kind, "marker-end": `url(#${kind})`, "stroke-width": Math.min(1 + count / 2, 3) };
  return svg("path", { d: curve(places.get(from), places.get(to)), ...look }, svg("title", {}, title));
}

/** Beyond this, labels would be cut and arrows would tangle. */
export const fitsGraph = (names) => names.length <= 6 && names.every((name) => name.length <= 14);

export function graph(agents, links) {
  const names = agents.map(({ name }) => name);
  const height = names.length <= 2 ? 90 : 184;
  const places = new Map(
    names.map((name, index) => {
      const angle = Math.PI * (1 + (2 * index) / names.length);
      const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
      return [name, { cos, sin, x: WIDTH / 2 + 92 * cos, y: height / 2 + (height / 2 - 40) * sin }];
    }),
  );
  const told = links.filter(({ count }) => count).map(({ title }) => title);
  return svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${height}`,
      role: "img",
      "aria-label": `Speakers: ${names.join(", ")}. ${told.join(". ")}`,
    },
    svg("defs", {}, arrowhead("allowed"), arrowhead("taken")),
    links.toSorted((one, other) => one.count - other.count).map((link) => arrow(link, places)),
    agents.map((agent) => node(agent, places.get(agent.name))),
  );
}

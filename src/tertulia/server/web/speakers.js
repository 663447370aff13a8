// Who spoke, who followed whom, and who may. A few agents are drawn as a graph, and many as a grid.

import { hueOf, nameTag } from "./agents.js";
import { el } from "./dom.js";
import { fitsGraph, graph } from "./graph.js";

const pairKey = (from, to) => JSON.stringify([from, to]);

/** A, B... Z, AA, as a spreadsheet's columns. */
const letters = (index) =>
  (index < 26 ? "" : letters(Math.floor(index / 26) - 1)) + String.fromCharCode(65 + (index % 26));

export class Speakers {
  current = null; // who has the floor
  #spoken = new Map();
  #followed = new Map();
  #previous = new Map(); // the last speaker of each chat in this turn

  add({ agent, chat, depth }) {
    const place = depth ? chat : "own";
    const previous = this.#previous.get(place);
    if (previous !== undefined) {
      const pair = pairKey(previous, agent);
      this.#followed.set(pair, (this.#followed.get(pair) ?? 0) + 1);
    }
    this.#previous.set(place, agent);
    this.#spoken.set(agent, (this.#spoken.get(agent) ?? 0) + 1);
  }

  /** The next message follows nobody's. */
  endTurn() {
    this.#previous.clear();
  }

  /** `edges` are the allowed pairs of names. */
  draw(edges) {
    const names = [...new Set([...edges.flat(), ...this.#spoken.keys()])];
    const agents = names.map((name) => ({
      name,
      count: this.#spoken.get(name) ?? 0,
      isCurrent: name === this.current,
    }));
    const allowed = edges.filter(([from, to]) => from !== to).map((edge) => [pairKey(...edge), 0]);
    const links = [...new Map([...allowed, ...this.#followed])].map(([pair, count]) => {
      const [from, to] = JSON.parse(pair);
      return { from, to, count, title: count ? `${to} followed ${from} ${count}×` : `${to} may follow ${from}` };
    });
    return (fitsGraph(names) ? graph : grid)(agents, links);
  }
}

/** A row for each agent, and a column for each one that may speak next. */
function grid(agents, links) {
  const byPair = new Map(links.map((link) => [pairKey(link.from, link.to), link]));
  const mark = ({ name }, index) => el("b", { class: "agent", "--hue": hueOf(name), title: name }, letters(index));

  function cell(from, to) {
    const { count, title } = byPair.get(pairKey(from.name, to.name)) ?? {};
    return el("td", { class: count ? "taken" : title && "allowed", title }, count && `${count}`);
  }

  function row(agent, index) {
    const label = el("div", {}, mark(agent, index), nameTag(agent.name));
    const heading = el("th", { scope: "row", title: `Spoke ${agent.count}×` }, label);
    const cells = agents.map((next) => cell(agent, next));
    return el("tr", { class: agent.isCurrent ? "current" : null }, heading, cells);
  }

  const columns = agents.map((agent, index) =>
    el("th", { scope: "col", "aria-label": agent.name }, mark(agent, index)),
  );
  const head = el("thead", {}, el("tr", {}, el("td", {}, "Followed by"), columns));
  return el("table", { class: "grid", "aria-label": "Speakers" }, head, el("tbody", {}, agents.map(row)));
}

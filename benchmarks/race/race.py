"""Races Tertulia against its peers, in turns, on one scripted loopback server.

    python benchmarks/race/race.py [--laps N] [--only NAME ...] [--races RACE ...] [--chart FILE] [--environments DIR]

Each peer is installed into its own environment under .venv-race. Figures are medians over the laps.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from urllib.request import urlopen

HERE = Path(__file__).resolve().parent
US, FLOOR = "Tertulia", "Bare SDK loop"
SDK = "openai==3.77.0"
CONTESTANTS = {
    US: ("ours", []),
    FLOOR: ("floor", []),
    "AutoGen 0.2.40": ("classic", ["autogen-agentchat==0.2.40"]),
    "AutoGen 0.7.5": ("autogen_07", ["autogen-agentchat==0.7.5", "autogen-ext[openai]==0.7.5"]),
    "AG2 1.2.1": ("ag2_1", ["ag2[openai]==1.2.1"]),
    "Agent Framework 1.26": (
        "microsoft",
        ["agent-framework-core==1.26.0", "agent-framework-openai==1.18.2", "agent-framework-orchestrations==1.4.2"],
    ),
    "LangGraph 1.3.6": ("lang_graph", ["langgraph==1.3.6", "langchain==1.7.1", "langchain-openai==1.8.11"]),
    "OpenAI Agents 0.30": ("openai_agents", ["openai-agents==0.30.0"]),
    "pydantic-ai 2.85": ("pydantic_agents", ["pydantic-ai-slim[openai]==2.85.0"]),
    "Agno 3.1.10": ("agno_agents", ["agno==3.1.10"]),
}
# A lap that made another number of calls did other work. AutoGen 0.2.40's async chat stops one call early.
CALLS = {
    "sync": (51,), "async": (50, 51), "stream": (50,), "a_stream": (50,), "group": (60, 61), "many": (2000,),
    "start": (1,), "build": (0,),
}  # fmt: skip


def calls(lap):
    return sum(lap.get("calls", {}).values())


def per_call(lap):
    return 1000 * lap["cpu"] / calls(lap)


COLUMNS = [
    ("sync", "Tool loop, sync (ms CPU a call)", per_call),
    ("async", "Tool loop, async (ms CPU a call)", per_call),
    ("stream", "Streamed reply, sync (ms CPU)", per_call),
    ("a_stream", "Streamed reply, async (ms CPU)", per_call),
    ("group", "Group (ms CPU a call)", per_call),
    ("group", "Group (kB to the selector)", lambda lap: lap["bytes"]["selector"] / 1000),
    ("many", "200 chats (ms CPU a call)", per_call),
    ("many", "200 chats (s wall)", lambda lap: lap["wall"]),
    ("start", "Start to first reply (s CPU)", lambda lap: lap["cpu"]),
    ("build", "Import and two agents (s CPU)", lambda lap: lap["cpu"]),
]


def interpreter(name, environments):
    packages = CONTESTANTS[name][1]
    if not packages:
        return sys.executable
    folder, uv = environments / name.replace(" ", "-"), [sys.executable, "-m", "uv", "--quiet"]
    wanted, installed = " ".join([SDK, *packages]), folder / "installed.txt"
    if not installed.exists() or installed.read_text() != wanted:
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, SDK, *packages], check=True)
        installed.write_text(wanted)
    return folder / "bin" / "python"


def run_lap(python, name, race, url):
    urlopen(f"{url}/stats").close()
    done = subprocess.run([python, HERE / "lap.py", CONTESTANTS[name][0], race, url], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed in {race}:\n{done.stderr[-3000:]}")
    lap = json.loads(done.stdout.splitlines()[-1])
    if lap and calls(lap) not in CALLS[race]:
        sys.exit(f"{name} made {calls(lap)} calls in {race}, not {CALLS[race]}.")
    return lap


def run(names, races, laps, environments):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # start-up is timed as users meet it, with bytecode cached
    subprocess.run([sys.executable, "-m", "compileall", "-q", HERE, HERE.parents[1] / "src"], check=True)
    pythons, results = {name: interpreter(name, environments) for name in names}, defaultdict(list)
    with subprocess.Popen([sys.executable, HERE / "model_server.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            for number in range(laps):
                for race in races:
                    print(f"Lap {number + 1} of {laps}: {race}", file=sys.stderr)
                    for name in names:
                        if lap := run_lap(pythons[name], name, race, url):
                            results[race, name].append(lap)
        finally:
            server.kill()
    return {
        title: {name: median(map(figure, results[race, name])) for name in names if results[race, name]}
        for race, title, figure in COLUMNS
        if race in races
    }


def table(names, figures):
    def lead(column):
        peers = [value for name, value in column.items() if name not in (US, FLOOR)]
        return f"**{min(peers) / column[US]:.1f}x**" if peers and US in column else "-"

    def cell(value):
        return "-" if value is None else f"{value:.2f}" if value < 100 else f"{value:.0f}"

    rows = [["", *figures], ["---"] + ["---:"] * len(figures)]
    rows += [[name, *(cell(column.get(name)) for column in figures.values())] for name in names]
    rows.append(["**Best peer / Tertulia**", *map(lead, figures.values())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(figures, path):
    from matplotlib.figure import Figure

    shown = {title: column for title, column in figures.items() if "CPU" in title and len(column) > 2}
    figure = Figure(figsize=(11, 2.9 * ((len(shown) + 1) // 2)), layout="constrained")
    for place, (title, column) in enumerate(shown.items(), 1):
        names = sorted(column, key=column.get, reverse=True)
        colours = [{US: "#c2410c", FLOOR: "#d6d3d1"}.get(name, "#78716c") for name in names]
        axes = figure.add_subplot((len(shown) + 1) // 2, 2, place)
        axes.bar_label(axes.barh(names, [column[name] for name in names], color=colours), fmt="%.2f", padding=3)
        axes.set_title(title, loc="left", fontweight="bold")
        axes.set(xticks=[], frame_on=False)
        axes.tick_params(length=0)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--laps", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--races", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--environments", type=Path, default=HERE.parents[1] / ".venv-race")
    options = parser.parse_args()
    measured = run(options.only, options.races, options.laps, options.environments.resolve())
    print(table(options.only, measured))
    if options.chart:
        chart(measured, options.chart)

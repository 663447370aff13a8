"""Seeded groups and patterns, as JSON. None uses a behaviour that the manual lists as different on purpose."""

import random

METHODS = ["round_robin", "random", "auto", "manual", "function"]
PATTERNS = ["DefaultPattern"] * 4 + ["AutoPattern", "RoundRobinPattern", "RandomPattern"]
EXPRESSIONS = ["${n} >= 2", "${n} == 1 and not ${flag}", "${flag} | ${n} > 2", "len(${log}) > 1", "!${log} & ${n} < 1"]


def generate(seed: int, count: int) -> list[dict]:
    """Half are groups, and half are patterns, which only AG2 has."""
    return [(pattern if index % 2 else group)(random.Random(f"{seed}/{index}")) for index in range(count)]


def group(rng: random.Random) -> dict:
    names = [f"agent{n}" for n in range(rng.randint(2, 5))]
    members = ["user", *names] if rng.random() < 0.75 else names
    members = rng.sample(members, len(members))
    runner = rng.choice(members)

    def step() -> dict:
        if rng.random() < 0.25:
            return {"calls": [{"add": {"n": rng.randint(1, 9)}} for _ in range(rng.randint(1, 2))]}
        return {"text": "TERMINATE"} if rng.random() < 0.04 else {}

    case = {
        "kind": "group",
        "members": members,
        "runner": runner,
        "method": rng.choice(METHODS),
        "rounds": rng.randint(2, 14),
        "introductions": rng.random() < 0.2,
        "person": rng.random() < 0.4,
        "typed": [rng.choice(["", "exit", "Go on.", "Why?", "Thanks."]) for _ in range(14)],
        "limits": {name: rng.randint(1, 3) for name in names if rng.random() < 0.15},
        "scripts": {name: [step() for _ in range(14)] for name in names},
        "draws": [rng.randrange(60) for _ in range(40)],
        "second_chat": rng.choice([None, None, "cleared", "kept", "resumed"]),
    }
    case["introductions"] &= case["second_chat"] != "resumed"  # AutoGen 0.2.40 would send them again
    if rng.random() < 0.4:  # every member has a way out: an empty list of edges is a listed difference
        case["graph"] = {name: rng.sample(members, rng.randint(1, len(members))) for name in members}
        if rng.random() < 0.6:
            case["graph"] = {name: sorted({runner, *edges}) for name, edges in case["graph"].items()}
    elif len(members) > 2:
        case["repeat"] = rng.choice([None, True, False, rng.sample(members, 1)])
    # AG2 ends the chat where the rules keep out the one member that can run a call. AutoGen and Tertulia let it speak.
    may_be_kept_out = any(runner not in edges for edges in case.get("graph", {}).values())
    may_be_kept_out |= case.get("repeat") not in (None, True) and runner != "user"
    return case | {"peers": ["AutoGen"] if may_be_kept_out else ["AutoGen", "AG2"]}


def pattern(rng: random.Random) -> dict:
    names = [f"agent{n}" for n in range(rng.randint(2, 4))]
    has_user, kind = rng.random() < 0.6, rng.choice(PATTERNS)

    def target(*more: str) -> dict:
        kinds = ["agent"] * 4 + ["name", "end", *(["user"] if has_user else []), *more]
        return {"kind": rng.choice(kinds), "name": rng.choice(names), "names": rng.sample(names, 2)}

    def condition() -> dict:
        return {"key": "flag"} if rng.random() < 0.4 else {"expression": rng.choice(EXPRESSIONS)}

    def handoff(*more: str) -> dict:
        available = condition() if rng.random() < 0.3 else None
        return {"target": target(*more), "condition": condition(), "available": available}

    def call() -> dict:
        if rng.random() < 0.3:
            return {"add": {"n": rng.randint(1, 9)}}
        if rng.random() < 0.1:
            return {"fail": {}}
        return {"note": {"flag": rng.random() < 0.5, "to": rng.choice(["", "", "end", *names])}}

    def step() -> dict:
        roll = rng.random()
        if roll < 0.3:
            return {"calls": [call() for _ in range(rng.randint(1, 2))]}
        if roll < 0.6:
            return {"handoff": rng.randrange(6)}
        return {"text": "TERMINATE"} if roll < 0.63 else {}

    def agent() -> dict:
        return {
            "llm": [handoff("nested") for _ in range(rng.randint(0, 3))],
            "context": [handoff() for _ in range(rng.choice([0, 0, 0, 1, 2]))],
            "after": [handoff("stay", "manager") for _ in range(rng.choice([0, 0, 1, 2]))],
            "fallback": target("stay", "manager", "function", "random") if rng.random() < 0.6 else None,
            "updates": rng.random() < 0.3,
        }

    return {
        "kind": "pattern",
        "peers": ["AG2"],
        "pattern": kind,
        "initial": rng.choice(names),
        "agents": {name: agent() for name in names},
        "user": has_user,
        "typed": [rng.choice(["exit", "Go on.", "Why?", "Thanks.", "More."]) for _ in range(20)],
        "after_work": target("stay") if kind == "DefaultPattern" and rng.random() < 0.7 else None,
        "hide": rng.random() < 0.8,
        "opening": rng.choice(["text", "text", "named", "history"]),
        "rounds": rng.randint(2, 20),
        "scripts": {name: [step() for _ in range(20)] for name in names},
        "draws": [rng.randrange(60) for _ in range(60)],
    }

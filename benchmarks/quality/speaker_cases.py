"""Choices of the next speaker, from the model-labelled conversations in speakers.toml."""

import random
import tomllib
from pathlib import Path

CONVERSATIONS = tomllib.loads(Path(__file__).with_name("speakers.toml").read_text(encoding="utf-8"))
LONG_ENOUGH = 8_000  # characters, past which the selector shortens a chat


def cases(conversation):
    members, turns = conversation["members"], [turn.split(": ", 1) for turn in conversation["turns"]]
    person = turns[0][0]
    for index in range(1, len(turns)):
        before, speaker = turns[:index], turns[index][0]
        has_spoken = any(name == speaker for name, _ in before)
        kind = "the user" if speaker == person else "has spoken" if has_spoken else "has not spoken"
        yield {"kind": kind, "task": ": ".join(before[-1]), "expected": speaker, "members": members, "turns": before}


def development():
    return [case for conversation in CONVERSATIONS["development"] for case in cases(conversation)]


def reported():
    return [case for conversation in CONVERSATIONS["reported"] for case in cases(conversation)]


def long():
    """Two of the reported conversations, with working notes in the agents' early turns."""
    padded = [case for conversation in CONVERSATIONS["reported"][3:6:2] for case in cases(_with_notes(conversation))]
    return [case for case in padded if sum(len(text) for _, text in case["turns"]) > LONG_ENOUGH]


def _with_notes(conversation):
    draw, turns = random.Random(0), list(conversation["turns"])
    subjects = ["The first source", "An earlier version", "The background material", "Another part of the record"]
    findings = ["was read through once more", "agrees with everything else", "needed nothing further from anyone"]
    for index in (1, 2):
        notes = " ".join(f"{draw.choice(subjects)} {draw.choice(findings)}." for _ in range(75))
        name, text = turns[index].split(": ", 1)
        turns[index] = f"{name}: My working notes follow. {notes} {text}"
    return {**conversation, "turns": turns}

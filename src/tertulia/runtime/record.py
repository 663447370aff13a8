"""A turn's journal entries, and which of them answers an effect.

An effect is known by what it asks, not by when it asks. So branches may overlap differently in each run, and a
deployment may reword prompts and tools or rename agents.

An entry is a dict with these fields.

Which entry it is:
    key         Its name in the store: unique, and with no other meaning.
    turn, order The turn that made it, and when it finished among the others: [turn, attempt, number].
What was asked, by which an effect finds it:
    kind, agent, purpose, model, idempotent     As in the `Effect`.
    request     Of anything but a model call, whose request is too long to keep.
    gist        A digest of what a redeploy leaves alone: the request or, for a model, only its last message.
    exact       For a model, a digest that also covers the system message, and so tells parallel branches apart.
Where it was asked:
    place       `Effect.key`, its position in the program. That can vary where branches overlap, so it only breaks ties.
    in_branch   Whether other effects could overlap it.
    scope       The `inside` of the tool in which it ran, or "". It answers only effects of the same scope.
    inside      Of a tool or code run: the scope of the effects within it.
How it went:
    result or error             Neither if it only began.
    state, user_state, changes  What a tool changed in the session and in the team.
    calls, files                What was spent and made within a tool.
Marks:
    is_spare    Kept from before the turn was reopened. It answers the same call again, but need not come up.
    by_place    Migrated from version 1, and known only by its place.
"""

from collections.abc import Collection, Hashable

from tertulia.effects import Effect
from tertulia.messages import Json, calls_in, text_of
from tertulia.runtime.replaying import Unused
from tertulia.store.rows import digest

VERSION = 2
ACTS = ("tool", "code", "unknown")  # the last: begun under version 1, which did not store the kind


def entry_for(effect: Effect, scope: str, in_branch: bool) -> Json:
    """How the journal describes an effect. `scope` names the tools that it runs inside."""
    entry = {"version": VERSION, "kind": effect.kind, "agent": effect.agent, "place": effect.key, "scope": scope}
    entry |= {"in_branch": in_branch, "idempotent": effect.idempotent}
    request = effect.request
    if effect.kind == "model":  # of a long history, only the ends are read
        messages = request.get("messages") or [{"content": request.get("prompt")}]
        last = messages[-1]
        entry["gist"] = digest(effect.purpose, text_of(last), calls_in(last), last.get("tool_call_id"))
        entry["exact"] = digest(request.get("model"), len(messages), messages[0], messages[-2:])
        return entry | {"purpose": effect.purpose, "model": request.get("model")}
    if effect.kind == "input":  # the prompt names agents, so it counts only if there is nothing else
        request = {"about": request.get("about") or request["prompt"]} | {n: request.get(n) for n in ("approval", "by")}
    return entry | {"request": request, "gist": digest(request)}


def is_finished(entry: Json) -> bool:
    return "result" in entry or "error" in entry


def matters(entry: Json) -> bool:
    """Whether this must be neither forgotten nor repeated: a person's answer, or a run that may have taken effect."""
    return entry["kind"] == "input" or (entry["kind"] in ACTS and not entry.get("idempotent"))


def must_be_remembered(entry: Json) -> bool:
    """Also a finished call or run that is safe to repeat, but not a search that the team makes by itself."""
    result = entry.get("result")
    is_a_run = entry["kind"] in ACTS and isinstance(result, dict) and bool(result.keys() & {"succeeded", "exit_code"})
    return matters(entry) or is_a_run


def _lookups(entry: Json) -> list[Hashable]:
    """From the closest likeness to the loosest."""
    alike, agent = (entry["scope"], entry["kind"], entry["gist"]), entry["agent"]
    if entry["kind"] != "model":
        return [(*alike, agent, entry["place"]), (*alike, agent), alike]
    model, exact = entry["model"], (*alike, agent, entry["exact"])
    of_this_model: list[Hashable] = [
        (*exact, entry["place"]),
        exact,
        (*alike, "model", model, agent),
        (*alike, "model", model),
    ]
    return of_this_model if "error" in entry else [*of_this_model, (*alike, agent), alike]


class Record:
    """`agents` are the team's names now. The entry of one who is still there is given to no other."""

    def __init__(self, entries: dict[str, Json], agents: Collection[str] = ()) -> None:
        self._agents = agents
        self._unused = Unused[Json]()
        every = sorted(({**entry, "key": key} for key, entry in entries.items()), key=lambda entry: entry["order"])
        self.entries = every
        # What happened inside a tool happens again only if the tool does.
        skipped = tuple(_inside(entry) for entry in every if entry["kind"] in ACTS)
        for entry in every:
            if entry.get("by_place"):
                if not entry["place"].startswith(skipped):
                    self._unused.add(entry, entry["place"])
            elif "gist" in entry and not entry["scope"].startswith(skipped):
                self._unused.add(entry, *_lookups(entry))

    def __bool__(self) -> bool:
        return bool(self._unused)

    def take_same(self, asked: Json) -> Json | None:
        """The entry of this very agent's very request."""
        return self._unused.take(_lookups(asked)[:2]) or self._unused.take([asked["place"]], lambda e: _fits(e, asked))

    def take_alike(self, asked: Json, in_step: bool) -> Json | None:
        """The entry of what the request was before a change of words or names. With `in_step`, nothing new has happened
        yet, so a model call that comes where one came before is that call."""

        def is_theirs(entry: Json) -> bool:
            return entry["agent"] == asked["agent"] or entry["agent"] not in self._agents or entry["kind"] != "model"

        if found := self._unused.take(_lookups(asked), is_theirs):
            return found
        if not in_step or asked["kind"] != "model" or asked["in_branch"]:
            return None
        ahead = (e for e in self._unused if not (e.get("in_branch") or e.get("is_spare") or "error" in e))
        following = next((entry for entry in ahead if entry["kind"] == "model" or matters(entry)), None)
        if following is None or following["kind"] != "model":
            return None
        is_same_step = following.get("by_place") or (
            (following["scope"], following["purpose"]) == (asked["scope"], asked["purpose"]) and is_theirs(following)
        )
        return self._unused.remove(following) if is_same_step else None

    def not_yet_replayed(self) -> list[Json]:
        """What matters and has not come up yet."""
        return [entry for entry in self._unused if matters(entry) and not entry.get("is_spare")]


def _inside(entry: Json) -> str:
    return f"{entry['place']}." if entry.get("by_place") else str(entry["inside"])


def _fits(entry: Json, asked: Json) -> bool:
    """For an entry of version 1. An approval must be of the same call."""
    if entry["kind"] == "input" == asked["kind"]:
        was, now = entry["request"], asked["request"]
        is_same_call = was["about"] == now["about"] and not now["by"]
        return bool(was["approval"] and is_same_call) if now["approval"] else not was["approval"]
    return entry["kind"] in (asked["kind"], "unknown") and asked["kind"] != "input"

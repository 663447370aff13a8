"""`Teachability`: an agent keeps what people teach it, and recalls it in later chats and processes."""

import os
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Literal

from tertulia import _bridge, effects, events, secrets, session
from tertulia.agents.chat import current_chat
from tertulia.agents.model_replies import ask_model
from tertulia.agents.protocol import AgentCapability
from tertulia.errors import ConfigError
from tertulia.knowledge import lessons
from tertulia.knowledge.agents import RetrieveUserProxyAgent
from tertulia.knowledge.embedder import DEFAULT, Embedder
from tertulia.knowledge.memos import Memory, MemoStore
from tertulia.messages import Json, Message, Origin, calls_in, origin_of, text_of
from tertulia.models.failures import is_model_failure
from tertulia.models.wrapper import OpenAIWrapper

__all__ = ["MemoStore", "Memory", "Teachability"]

_ABILITY = "You remember what users taught you in earlier conversations. What may help is listed after their message."
_COMPARED = 12  # memories that the model checks a message against
_MOST_RECIPES = 2
_EXAMPLES = {
    "How do I check a long calculation?": "Estimate the result first, and compare the two.",
    "How should I write a date for readers in several countries?": "Write the year first, then month and day.",
    "What should I do before changing many files at once?": "Try the change on one file, and keep a copy of the rest.",
}


class Teachability(AgentCapability):
    """Keeps facts, preferences, advice and code that worked. While served, each user has memories of their own.

    Args:
        verbosity: 1 reports what is learned, recalled and forgotten.
        reset_db: Forget everything first. Ignored while served.
        path_to_db_dir: The folder of `memories.db`. While served, it only tells one set of memories from another.
        recall_threshold: The greatest distance that is recalled: 0 is the same meaning, and about 2 is unrelated.
        max_num_retrievals: The most memories in one request.
        llm_config: The model that learns. By default, the agent's own.
        embedder: As for `DocumentIndex`.
    """

    def __init__(
        self,
        verbosity: int = 0,
        reset_db: bool = False,
        path_to_db_dir: str | os.PathLike[str] = "./tmp/teachable_agent_db",
        recall_threshold: float = 1.5,
        max_num_retrievals: int = 10,
        llm_config: Mapping[str, Any] | Literal[False] | None = None,
        *,
        embedder: Embedder | str | Callable[[list[str]], Any] = DEFAULT,
    ) -> None:
        self.verbosity, self.recall_threshold, self.max_num_retrievals = verbosity, recall_threshold, max_num_retrievals
        self.memo_store = MemoStore(path_to_db_dir, embedder if isinstance(embedder, Embedder) else Embedder(embedder))
        self._client = OpenAIWrapper(**llm_config) if llm_config else None
        self._studied: deque[Origin] = deque(maxlen=256)  # so that a message costs one call, however often it is seen
        if reset_db and not session.is_served():  # a served team is built again for every turn
            self.memo_store.reset_db()

    def add_to_agent(self, agent: Any) -> None:
        """Make `agent` learn from people's messages, and recall before each reply."""
        if self._client is None and agent.client is None:
            raise ConfigError(f"Learning needs a model. Give {agent.name} or Teachability an llm_config.")
        # First, so that it sees the history before any transform shortens it.
        agent.hook_lists["process_all_messages_before_reply"].insert(
            0, _MemoryHook(self, agent, self._client or agent.client, self._studied).before_reply
        )
        if isinstance(agent.system_message, str):
            agent.update_system_message(f"{agent.system_message}\n{_ABILITY}".lstrip())

    def memories(self) -> list[Memory]:
        """All that is remembered, oldest first."""
        return self.memo_store.memories()

    def remember(self, text: str, *, kind: str = "fact", topic: str = "") -> Memory:
        """Keep this as it is, with no model call.

        Args:
            text: What to remember.
            kind: "fact", "preference" or "advice".
            topic: The question or the kind of task that it helps with.
        """
        if kind not in lessons.KINDS or not text.strip():
            raise ValueError(f"A memory needs some text, and a kind out of {', '.join(lessons.KINDS)}.")
        self.memo_store.change([memory := Memory.of(kind, topic, text)])
        return memory

    def forget(self, memory: Memory | str) -> None:
        """Remove a memory, given as itself or by its id."""
        id = memory if isinstance(memory, str) else memory.id
        if all(known.id != id for known in self.memories()):
            raise KeyError(f"No memory has the id {id!r}. memories() lists them.")
        self.memo_store.change(drop=[id])

    def prepopulate_db(self) -> None:
        """Add a few pieces of general advice, so that a demonstration has something to choose among."""
        self.memo_store.change(Memory.of("advice", topic, text) for topic, text in _EXAMPLES.items())

    def candidates(self, text: str) -> Json:
        """For the core: what to show the agent, and what the text might contradict. Preferences always apply."""
        nearest = self.memo_store.nearest(text)
        preferences = [memory for memory, _ in nearest if memory.kind == "preference"]
        close = [memory for memory, distance in nearest if distance < self.recall_threshold]
        spare_recipes = [memory for memory in close if memory.kind == "recipe"][_MOST_RECIPES:]
        shown = dict.fromkeys([*preferences[: self.max_num_retrievals // 2], *close, *preferences])
        recalled = [memory for memory in shown if memory not in spare_recipes][: self.max_num_retrievals]
        compared = dict.fromkeys([*recalled, *(memory for memory, _ in nearest[:_COMPARED])])
        return {"recalled": [list(memory) for memory in recalled], "compared": [list(memory) for memory in compared]}


class _MemoryHook:
    """One agent's use of a `Teachability`."""

    def __init__(self, teachability: Teachability, agent: Any, client: OpenAIWrapper, studied: deque[Origin]) -> None:
        self._owner, self._agent, self._client, self._studied = teachability, agent, client, studied

    @_bridge.callback
    async def before_reply(self, messages: list[Json]) -> list[Json]:
        """Learn from what is new, and add memories to the last message. The stored history is left alone."""
        heard = [i for i, message in enumerate(messages) if _is_heard(message)]
        if not heard:
            return messages
        taught = [(i, text) for i in heard if (text := _persons_words(messages[i]))]
        task_at, task = taught[-1] if taught else (0, "")
        if task and lessons.has_run_well(messages[-1]) and (recipe := lessons.recipe(task, messages[task_at:])):
            await self._change([recipe], [])
        last = "" if taught and heard[-1] == task_at else text_of(messages[heard[-1]])
        found = await self._recall(f"{task}\n{last}".strip())
        spoke_at = max(
            (i for i, m in enumerate(messages) if m.get("role") == "assistant" and not calls_in(m)), default=-1
        )
        news = [(origin_of(messages[i]), text) for i, text in taught if i > spoke_at]
        news = [(origin, text) for origin, text in news if origin not in self._studied and lessons.may_teach(text)]
        recalled = found["recalled"]
        if news:
            self._studied.extend(origin for origin, _ in news)
            text, said = "\n\n".join(text for _, text in news), text_of(messages[spoke_at]) if spoke_at >= 0 else ""
            known = (found if text == task and not last else await self._recall(text))["compared"]
            outdated = await self._learn(text, said, known)
            recalled = [memory for memory in recalled if memory.id not in outdated]
        if any(map(lessons.has_run_well, messages[task_at:])):  # its code is in the chat already
            recalled = [memory for memory in recalled if memory.id != Memory.of("recipe", task[:800], "").id]
        self._say("Recalled", recalled)
        return _reminded(messages, heard[-1], recalled) if recalled else messages

    async def _perform(self, name: str, arguments: Json, work: Callable[[], Json | None]) -> Json:
        effect = effects.Effect("tool", self._agent.name, {"name": name, "arguments": arguments}, idempotent=True)
        result: Json = await effects.perform(effect, lambda: _bridge.call(lambda: work() or {}))
        return result

    async def _recall(self, text: str) -> dict[str, list[Memory]]:
        found = await self._perform("recall", {"text": text}, lambda: self._owner.candidates(text))
        return {key: [Memory(*row) for row in rows] for key, rows in found.items()}

    async def _learn(self, text: str, said_before: str, known: list[Memory]) -> list[str]:
        """The one model call. Gives the ids that no longer hold. If it fails, the agent still answers."""
        messages, wishes = lessons.request(text, said_before, known), {"response_format": lessons.FORMAT}
        try:
            add, drop = lessons.parse(await ask_model(self._agent, "learning", messages, self._client, wishes), known)
        except Exception as error:
            if not isinstance(error, lessons.Garbled) and not is_model_failure(error):
                raise
            events.emit(events.Notice(f"{self._agent.name} learned nothing from this message: {error}"))
            return []
        await self._change(add, drop)
        self._say("Forgot", [memory for memory in known if memory.id in drop])
        return drop

    async def _change(self, add: list[Memory], drop: list[str]) -> None:
        if add or drop:
            add = [m._replace(topic=secrets.scrub(m.topic), text=secrets.scrub(m.text)) for m in add]
            arguments = {"add": [list(memory) for memory in add], "drop": drop}
            await self._perform("remember", arguments, lambda: self._owner.memo_store.change(add, drop))
            self._say("Learned", add)

    def _say(self, verb: str, memories: list[Memory]) -> None:
        for memory in memories if self._owner.verbosity else ():
            events.emit(events.Notice(f"{verb} {memory.kind} {memory.id}: {memory.text}"))


def _is_heard(message: Json) -> bool:
    """Somebody's words, as opposed to the agent's own or a result."""
    is_result = origin_of(message).source in ("tool", "code") or text_of(message).startswith("exitcode: ")
    return message.get("role", "user") == "user" and not is_result and bool(text_of(message).strip())


def _persons_words(message: Json) -> str:
    """Only people teach. Other models, and the documents that a proxy quotes, could plant lasting instructions."""
    source, chat = origin_of(message).source, current_chat()
    for agent in (chat.sender, *chat.members) if chat and source != "person" else ():
        if agent.name != message.get("name"):
            continue
        if isinstance(agent, RetrieveUserProxyAgent) and agent.problem:
            return agent.problem if source == "opening" else ""
        if message.get("content") == getattr(agent, "_default_auto_reply", None):
            return ""
    return "" if source == "model" else text_of(message)


def _reminded(messages: list[Json], place: int, memories: list[Memory]) -> list[Json]:
    message, extra = messages[place], lessons.reminder(memories)
    content = message["content"]
    content = [*content, {"type": "text", "text": extra}] if isinstance(content, list) else f"{content}{extra}"
    return [*messages[:place], Message.of({**message, "content": content}, origin_of(message)), *messages[place + 1 :]]

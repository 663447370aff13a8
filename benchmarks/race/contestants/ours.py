"""Tertulia runs the classic file, and streams too. AutoGen 0.2.40 cannot stream without downloading a vocabulary."""

from contestants import TASK
from contestants.classic import build, group, many, tools  # noqa: F401
from tertulia import events


def listening(hear):
    return events.subscribe(lambda event: isinstance(event, events.Token) and hear(event.text), tokens=True)


def stream(url, hear):
    user, assistant = build(url)

    def reply():
        with listening(hear):
            user.initiate_chat(assistant, message=TASK, max_turns=1, silent=True)

    return reply


def a_stream(url, hear):
    user, assistant = build(url)

    async def reply():
        with listening(hear):
            await user.a_initiate_chat(assistant, message=TASK, max_turns=1, silent=True)

    return reply

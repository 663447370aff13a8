"""Work that overlaps inside a turn can wait, fail and be resumed."""

import asyncio
import random
import time

import openai
import pytest
from runtime.bench import book, team_with
from support import Refuse, proxy

from tertulia import ConversableAgent, Session, Team, needs_approval
from tertulia.runtime.conversation import Conversation
from tertulia.testing import Call


async def plain_gather(chats):
    return await asyncio.gather(*chats)


async def swallowing_gather(chats):
    return await asyncio.gather(*chats, return_exceptions=True)


async def task_group(chats):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(chat) for chat in chats]
    return [task.result() for task in tasks]


def fanning_out(config, tools, dice, gather=plain_gather):
    """Each branch has agents of the same names, and starts after a pause that differs from run to run."""

    async def branch(city):
        await asyncio.sleep(dice.uniform(0, 0.005))
        return (await team_with(config, *tools).a_ask(city)).text

    async def reply(*_, **__):
        return True, " ".join(map(str, await gather([branch(city) for city in ("Graz", "Linz", "Wels")])))

    lead = ConversableAgent("lead", human_input_mode="NEVER")
    lead.register_reply([ConversableAgent, None], reply)
    return Team(proxy(), lead)


def stepwise(request):
    city, results = request["messages"][1]["content"], [m for m in request["messages"] if m["role"] == "tool"]
    return [Call("look", city=city), Call("reserve", city=city), f"{city}:{results and results[-1]['content'][:8]}"][
        len(results)
    ]


def travel(deeds, dice):
    async def look(city: str, session: Session) -> str:
        await asyncio.sleep(dice.uniform(0, 0.03))
        session.state.setdefault("looked", []).append(city)
        return deeds.append(f"look {city}") or "free"

    @needs_approval
    def reserve(city: str) -> str:
        return deeds.append(f"reserve {city}") or "reserved"

    return look, reserve


@pytest.mark.parametrize("gather", [plain_gather, swallowing_gather, task_group])
def test_several_branches_wait_and_each_answer_meets_its_own(url, server, call, gather):
    dice, deeds, config = random.Random(1), [], server.model("bot", then=stepwise)
    chat = Conversation(lambda: fanning_out(config, travel(deeds, dice), dice, gather), url)
    answer, asked = call(chat.ask, "Go"), []
    while answer.status == "waiting":
        asked.append(answer.text)
        answer = call(chat.ask, "no" if "Linz" in answer.text else "yes", reply_to=answer.turn)
    assert len(asked) == len(set(asked)) == 3 and answer.text == "Graz:reserved Linz:Error: T Wels:reserved"
    assert sorted(deeds) == ["look Graz", "look Linz", "look Wels", "reserve Graz", "reserve Wels"]
    assert chat.state["looked"] == [deed[5:] for deed in deeds if deed.startswith("look")] and len(server.requests) == 9


def test_a_failed_branch_keeps_the_others_results(url, server, call):
    async def look(city: str) -> str:
        began.append(city)
        await asyncio.sleep(0.2)
        return f"saw {city}"

    def script(request):
        city, is_first = request["messages"][1]["content"], len(request["messages"]) == 2
        if city == "Linz" and not has_failed:
            for _ in range(3000):
                if len(began) == 2:
                    break
                time.sleep(0.01)
            return has_failed.append(True) or Refuse(500)
        return Call("look", city=city) if is_first else request["messages"][-1]["content"]

    began, has_failed, config = [], [], server.model("bot", then=script, max_retries=0)
    chat = Conversation(lambda: fanning_out(config, [look], random.Random(1)), url)
    with pytest.raises(openai.APIError):
        call(chat.ask, "Go")
    fork = chat.fork()
    assert call(chat.retry).text == "saw Graz saw Linz saw Wels" and sorted(began) == ["Graz", "Linz", "Wels"]
    Conversation(lambda: team_with(server.model("plain", "Hi.")), url, fork.id).ask("What ran?")
    assert "saw Graz" in server.prompt("plain") and "saw Wels" in server.prompt("plain")


@pytest.mark.parametrize("result", ["", "Go"])
def test_a_call_in_an_inner_chat_is_remembered_whatever_it_gave(server, result):
    def notify(city: str) -> str:
        return result

    def script(request):
        return Call("notify", city=request["messages"][1]["content"]) if len(request["messages"]) == 2 else Refuse(500)

    config = server.model("bot", then=script, max_retries=0)
    chat = Conversation(lambda: fanning_out(config, [notify], random.Random(1)), "sqlite:///store.db")
    with pytest.raises(openai.APIError):
        chat.ask("Go")
    Conversation(lambda: team_with(server.model("plain", "Hi.")), "sqlite:///store.db", chat.id).ask("What ran?")
    assert "The call notify(" in server.prompt("plain")


def test_parallel_tools_that_change_state_and_the_team_replay_in_their_own_order(url, server):
    def team():
        async def mark(label: str, session: Session) -> str:
            await (done.wait() if label == "slow" else asyncio.sleep(0))
            session.state.setdefault("marks", []).append(label)
            made.lead.update_system_message(f"Last: {label}.")
            asyncio.get_running_loop().call_later(0.05, done.set)
            return label

        made, done = team_with(config, mark, book), asyncio.Event()
        return made

    config = server.model("bot", [Call("mark", label="slow"), Call("mark", label="quick")], Call("book"), "Done.")
    chat = Conversation(team, url)
    assert [asyncio.run(chat.a_ask(text)).status for text in ("Go", "yes")] == ["waiting", "done"]
    assert chat.state == {"marks": ["quick", "slow"]} and server.prompt("bot").startswith("Last: slow.")

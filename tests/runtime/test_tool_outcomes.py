"""Each call of a message has its own outcome, in a chat that nothing stores too."""

import asyncio
import threading
from contextlib import suppress

import pytest
from runtime.bench import team_with
from support import Raw

from tertulia import needs_approval
from tertulia.messages import origin_of
from tertulia.session import Session
from tertulia.testing import Call
from tertulia.testing.scripted import completion


def test_a_served_tools_exception_is_its_own_result_and_only_its_class(server, call):
    def charge() -> str:
        return "receipt 77"

    def email() -> str:
        raise ConnectionError("SECRET")

    team = team_with(server.model("bot", [Call("charge"), Call("email")], "Done."), charge, email)
    with Session(served=True).use():
        assert call(team.ask, "Buy").text == "Done."
    told = server.prompt("bot")
    assert "receipt 77" in told and "ConnectionError" in told and "SECRET" not in told


def test_a_cancel_keeps_a_finished_sibling_and_learns_a_late_result(server):
    began, release, ended = threading.Event(), threading.Event(), threading.Event()

    async def charge() -> str:
        return "receipt 77"

    def ship() -> str:
        began.set()
        release.wait(30)
        return "parcel 9"

    team = team_with(server.model("bot", [Call("charge"), Call("ship")]), charge, ship)

    async def stopped():
        turn = asyncio.create_task(team.a_ask("Buy"))
        await asyncio.to_thread(began.wait, 30)
        turn.cancel()
        with suppress(asyncio.CancelledError):
            await turn

    asyncio.run(stopped())
    outcomes = origin_of(team.lead.chat_messages[team.user][-1]).outcomes
    assert outcomes[0] == "receipt 77" and "may or may not" in outcomes[1]
    release.set()
    for _ in range(3000):
        if outcomes[1] == "parcel 9":
            break
        ended.wait(0.01)
    assert outcomes == ["receipt 77", "parcel 9"]


def test_no_call_of_a_cut_off_reply_runs_or_is_put_to_a_person(server, call, typed):
    ran = []

    @needs_approval
    def pay(euros: int) -> str:
        return ran.append(euros)

    def cut_off(request):
        whole = completion(Call("pay", euros=5), request, 1)
        whole["choices"][0]["finish_reason"] = "length"
        return Raw(whole)

    call(team_with(server.model("bot", cut_off, "Sorry."), pay).ask, "Pay")
    assert not ran and "cut off at the token limit" in server.prompt("bot")


@pytest.mark.parametrize(("answer", "paid"), [("yes", [500]), (" Y ", [500]), ("yes, but only half", []), ("", [])])
def test_only_an_exact_yes_approves_and_only_when_it_is_needed(server, typed, answer, paid):
    ran = []

    @needs_approval(by="manager", when=lambda euros: euros > 100)
    def pay(euros: int) -> str:
        return ran.append(euros) or "paid"

    typed.append(answer)
    team_with(server.model("bot", Call("pay", euros=5), Call("pay", euros=500), "Done."), pay).ask("Pay")
    assert ran == [5, *paid] and len(typed.prompts) == 1

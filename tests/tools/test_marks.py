import asyncio
import functools

import pytest

from tertulia import idempotent, needs_approval
from tertulia.session import Session
from tertulia.tools import approval_for, get_function_schema, is_marked


def asked_of(tool, **arguments):
    approval = asyncio.run(approval_for(tool, arguments))
    return approval and (approval.by or "user")


def test_the_topmost_mark_that_applies_says_who_decides():
    @needs_approval(by="director", when=lambda euros: euros > 1000)
    @needs_approval(by="manager", when=lambda euros, abroad: euros > 100 or abroad)
    def refund(euros: int, abroad: bool = False, note: str = ""): ...

    assert [asked_of(refund, euros=n) for n in ("5", 500, 5000)] == [None, "manager", "director"]
    assert asked_of(functools.partial(refund, abroad=True), euros=5) == "manager"
    assert (asked_of(needs_approval(lambda: 1)), asked_of(lambda: 1)) == ("user", None)


def test_a_condition_that_cannot_be_told_asks():
    @needs_approval(when=lambda euros: 1 / euros > 1)
    def refund(euros: int): ...

    assert [asked_of(refund, **a) for a in ({"euros": 0}, {"euros": "many"}, {}, {"euros": 2})] == [*["user"] * 3, None]


def test_a_condition_may_read_the_session():
    def is_guest(session: Session):
        return not session.has_role("staff")

    tool = needs_approval(lambda: 1, when=is_guest)
    with Session("ana", ["staff"]).use():
        assert asked_of(tool) is None
    assert asked_of(tool) == "user"


def test_slips_are_refused_at_once():
    with pytest.raises(TypeError, match='by="manager"'):
        needs_approval("manager")
    with pytest.raises(TypeError, match=r"when takes euro, .* takes: euros"):
        needs_approval(when=lambda euro: True)(lambda euros: 1)


def test_methods_of_every_kind_take_marks():
    class Bank:
        def pay(self, euros: int):
            return euros

        @needs_approval
        @staticmethod
        def close(): ...

        @needs_approval(when=lambda euros: euros > 1)
        def lend(self, euros: int): ...

    bank = Bank()
    pay = idempotent(needs_approval(bank.pay, by="teller"))
    schema = get_function_schema(pay, description="d")["function"]
    assert (pay(3), asked_of(pay, euros=3), is_marked(pay, "idempotent")) == (3, "teller", True)
    assert (schema["name"], schema["parameters"]["required"]) == ("pay", ["euros"])
    assert (asked_of(Bank().pay), asked_of(bank.close), asked_of(bank.lend, euros=1)) == (None, "user", None)

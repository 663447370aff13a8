"""The example of a service with its own sign-in, mounted, and named on the command line."""

import runpy
from pathlib import Path

import jwt
from starlette.testclient import TestClient

from tertulia.testing import Call

EXAMPLE = Path(__file__).parents[2] / "examples/support_service.py"
SECRET = "s" * 32


def signed(name, *roles, secret=SECRET):
    return {"Authorization": f"Bearer {jwt.encode({'sub': name, 'roles': roles}, secret)}"}


def test_a_large_refund_waits_for_a_manager_and_no_order_of_anothers_is_reached(server, monkeypatch):
    for name, value in {"SUPPORT_SECRET": SECRET, "TERTULIA_MODEL": "openai:m", "OPENAI_BASE_URL": server.url}.items():
        monkeypatch.setenv(name, value)
    calls = [Call("my_orders"), Call("refund", order=1003, euros=25), Call("remember_language", language="German")]
    server.model("m", calls, Call("refund", order=1002, euros=90), "Erledigt.")
    with TestClient(runpy.run_path(str(EXAMPLE))["app"], headers=signed("ana")) as api:
        assert api.get("/support/conversations", headers=signed("ana", secret="x" * 32)).status_code == 401
        chat = f"/support/conversations/{api.post('/support/conversations').json()['id']}"
        assert api.post(f"{chat}/messages", json={"content": "Refund"}).json()["by"] == "manager"
        (approval,) = api.get("/support/approvals", headers=signed("maria", "manager")).json()["approvals"]
        api.post(f"/support/approvals/{approval['id']}", json={"approve": True}, headers=signed("maria", "manager"))
        assert api.get(chat).json()["messages"][-1]["text"] == "Erledigt."
        assert [order["refunded"] for order in api.get("/orders").json().values()] == [0, 90]
    told = server.prompt("m")
    assert "answer in German" in told and "no such order" in told and '"cap"' not in told


def test_serve_takes_the_sign_in_by_name(own_process, server):
    env = {"SUPPORT_SECRET": SECRET, "TERTULIA_MODEL": "openai:m", "OPENAI_BASE_URL": server.url}
    site = own_process("--authenticate", f"{EXAMPLE}:signed_in", team=f"{EXAMPLE}:support", env=env).start()
    assert "#key" not in site.banner and site.client().get("/me").status_code == 401
    assert site.client().get("/me", headers=signed("maria", "manager")).json()["roles"] == ["manager"]

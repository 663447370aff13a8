"""A shop's support service, mounted in an application that signs its own users in.

    export SUPPORT_SECRET=$(openssl rand -hex 32)
    python examples/support_service.py

It prints a link for two customers and a manager. Tools know who is asking, so nobody reaches another's orders, whatever
the model is talked into. A refund above 100 euros waits for a manager. Needs the `server` extra and `pyjwt`.
"""

import os
import time
from typing import Annotated

import jwt
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tertulia import AssistantAgent, Session, Team, ToolError, UserProxyAgent, needs_approval, register_function
from tertulia.server import Caller, create_app

SECRET = os.environ["SUPPORT_SECRET"]
ROLES = {"ana": [], "ben": [], "maria": ["manager"]}
ORDERS = {  # stands for the shop's database
    1001: {"customer": "ana", "item": "straw hat", "euros": 40, "refunded": 0},
    1002: {"customer": "ana", "item": "felt hat", "euros": 180, "refunded": 0},
    1003: {"customer": "ben", "item": "cap", "euros": 25, "refunded": 0},
}


# The application's own sign-in


def token_for(name: str) -> str:
    return jwt.encode({"sub": name, "roles": ROLES[name], "exp": time.time() + 8 * 3600}, SECRET, "HS256")


async def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Caller:
    try:
        claims = jwt.decode(bearer.credentials, SECRET, algorithms=["HS256"])
    except jwt.InvalidTokenError:
        raise HTTPException(401, "Sign in again.") from None
    return Caller(claims["sub"], claims["roles"])


# The team


def orders_of(customer: str) -> dict:
    return {number: order for number, order in ORDERS.items() if order["customer"] == customer}


def my_orders(session: Session) -> dict:
    """The customer's orders, by number."""
    return orders_of(session.user)


def is_large(order: int, session: Session) -> bool:
    """By the shop's own price, so that neither the model nor a refund in parts gets round the manager."""
    return orders_of(session.user).get(order, {}).get("euros", 0) > 100


@needs_approval(by="manager", when=is_large)
def refund(order: int, euros: Annotated[int, "At most what was paid"], session: Session) -> str:
    """Pay the customer back for one of their orders."""
    theirs = orders_of(session.user).get(order)
    if theirs is None:
        raise ToolError("This customer has no such order.")
    if not 0 < euros <= theirs["euros"] - theirs["refunded"]:
        raise ToolError(f"At most {theirs['euros'] - theirs['refunded']} euros can be refunded.")
    theirs["refunded"] += euros
    session.state.setdefault("refunds", []).append(order)
    return f"Refunded {euros} euros."


def remember_language(language: str, session: Session) -> str:
    """Note the language that the customer prefers, for all their conversations."""
    session.user_state["language"] = language[:30]
    return "Noted."


def support(session: Session) -> Team:
    language = session.user_state.get("language", "English")
    prompt = f"You are a hat shop's support clerk, talking to {session.user}. Be brief, and answer in {language}."
    customer = UserProxyAgent("customer", human_input_mode="NEVER", code_execution_config=False)
    clerk = AssistantAgent("clerk", prompt)
    for tool in (my_orders, refund, remember_language):
        register_function(tool, caller=clerk, executor=customer)
    return Team(customer, clerk)


# The application

service = create_app(support, "sqlite:///.tertulia/support.db", authenticate=signed_in)
app = FastAPI(lifespan=service.router.lifespan_context)
app.mount("/support", service)


@app.get("/orders")
async def list_orders(caller: Annotated[Caller, Depends(signed_in)]) -> dict:
    return orders_of(caller.name)


if __name__ == "__main__":
    import uvicorn

    for name in ROLES:
        print(f"{name}: http://127.0.0.1:8000/support/#key={token_for(name)}")
    uvicorn.run(app, port=8000, log_level="warning")

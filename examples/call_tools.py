"""A model calls typed Python functions. One of them needs a person's approval."""

from typing import Annotated, Literal

from tertulia import AssistantAgent, UserProxyAgent, needs_approval, register_function

STOCK = {"tea": 12, "coffee": 0}


def in_stock(item: Literal["tea", "coffee"]) -> int:
    """How many packs of an item are left."""
    return STOCK[item]


@needs_approval
def order(item: Literal["tea", "coffee"], packs: Annotated[int, "how many packs to buy"]) -> str:
    """Buy more of an item."""
    STOCK[item] += packs
    return f"There are now {STOCK[item]} packs of {item}."


clerk = AssistantAgent("clerk", "You keep a pantry stocked, using the tools. Write TERMINATE when you are done.")
user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False, max_consecutive_auto_reply=6)
for tool in (in_stock, order):
    register_function(tool, caller=clerk, executor=user)
user.initiate_chat(clerk, message="If we are out of coffee, order five packs.")

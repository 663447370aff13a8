"""Agents and their two-party chats.

`ConversableAgent` is put together from one mixin for each job, and each mixin's file holds its public methods and
their logic. A method and its `a_` twin both run one coroutine, whose name begins with two underscores so that it cannot
clash with a name in a program's subclass, or with one where our own subclasses extend it.

One message's way: `conversation.initiate_chat` -> `delivery.send` and `receive` -> `replies.generate_reply` ->
`termination`, `tool_replies`, `code_replies` or `model_replies` -> back to `delivery`.
"""

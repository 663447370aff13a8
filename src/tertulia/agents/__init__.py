"""Agents and their two-party chats.

One message's way: `conversation.initiate_chat` -> `delivery.send` and `receive` -> `replies.generate_reply` ->
`termination`, `tool_replies`, `code_replies` or `model_replies` -> back to `delivery`.
"""

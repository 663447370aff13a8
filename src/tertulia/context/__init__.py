"""Keeping long chats within a model's window."""

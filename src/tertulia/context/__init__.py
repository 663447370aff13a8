"""Keeping long chats within a model's window."""

from tertulia.context.compressible import CompressibleAgent
from tertulia.context.limiters import MessageHistoryLimiter, MessageTokenLimiter
from tertulia.context.pipeline import MessageTransform, TransformMessages
from tertulia.context.rewriters import TextCompressor, TextMessageCompressor, TextMessageContentName

__all__ = [
    "CompressibleAgent", "MessageHistoryLimiter", "MessageTokenLimiter", "MessageTransform", "TextCompressor",
    "TextMessageCompressor", "TextMessageContentName", "TransformMessages",
]  # fmt: skip

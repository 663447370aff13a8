"""Keeping long chats within a model's window."""

from typing import TYPE_CHECKING

from tertulia import _lazy
from tertulia.context.limiters import MessageHistoryLimiter, MessageTokenLimiter
from tertulia.context.pipeline import MessageTransform, TransformMessages
from tertulia.context.rewriters import TextCompressor, TextMessageCompressor, TextMessageContentName

if TYPE_CHECKING:
    from tertulia.classic.compressible import CompressibleAgent
else:
    __getattr__ = _lazy.exports(__name__, {"CompressibleAgent": "tertulia.classic.compressible"})

__all__ = [
    "CompressibleAgent", "MessageHistoryLimiter", "MessageTokenLimiter", "MessageTransform", "TextCompressor",
    "TextMessageCompressor", "TextMessageContentName", "TransformMessages",
]  # fmt: skip

"""Agents that look things up and learn. NumPy and the embedder load at the first look-up, not here."""

from typing import TYPE_CHECKING

from tertulia import _lazy
from tertulia.knowledge.agents import RetrieveAssistantAgent, RetrieveUserProxyAgent
from tertulia.knowledge.embedder import Embedder
from tertulia.knowledge.index import DocumentIndex
from tertulia.knowledge.store import Chunk, Hit, Hits, Store
from tertulia.knowledge.teachability import Memory, Teachability
from tertulia.knowledge.updates import Report

if TYPE_CHECKING:
    from tertulia.classic.vectordb import Document, ItemID, QueryResults, VectorDB
else:
    _CLASSIC = ["Document", "ItemID", "QueryResults", "VectorDB"]
    __getattr__ = _lazy.exports(__name__, dict.fromkeys(_CLASSIC, "tertulia.classic.vectordb"))

__all__ = [
    "Chunk", "Document", "DocumentIndex", "Embedder", "Hit", "Hits", "ItemID", "Memory", "QueryResults", "Report",
    "RetrieveAssistantAgent", "RetrieveUserProxyAgent", "Store", "Teachability", "VectorDB",
]  # fmt: skip

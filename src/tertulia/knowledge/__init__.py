"""Agents that look things up and learn. NumPy and the embedder load at the first look-up, not here."""

from tertulia.knowledge.agents import RetrieveAssistantAgent, RetrieveUserProxyAgent
from tertulia.knowledge.embedder import Embedder
from tertulia.knowledge.index import DocumentIndex, Report
from tertulia.knowledge.store import Chunk, Hit, Store
from tertulia.knowledge.teachability import Memory, Teachability
from tertulia.knowledge.vectordb import Document, ItemID, QueryResults, VectorDB

__all__ = [
    "Chunk", "Document", "DocumentIndex", "Embedder", "Hit", "ItemID", "Memory", "QueryResults", "Report",
    "RetrieveAssistantAgent", "RetrieveUserProxyAgent", "Store", "Teachability", "VectorDB",
]  # fmt: skip

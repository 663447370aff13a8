"""Agents, tools, generated code and people that solve tasks by conversation."""

from typing import TYPE_CHECKING

from tertulia import _lazy, events
from tertulia._bridge import nonblocking
from tertulia.agents.base import gather_usage_summary
from tertulia.agents.budget import Budget
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.presets import AssistantAgent, UserProxyAgent
from tertulia.agents.protocol import Agent, LLMAgent
from tertulia.agents.result import ChatResult
from tertulia.agents.sequences import a_initiate_chats, initiate_chats
from tertulia.agents.tool_registry import register_function
from tertulia.errors import (
    AgentNameConflict,
    InvalidCarryOverType,
    NoEligibleSpeaker,
    Refused,
    SenderRequired,
    TertuliaError,
    ToolError,
    UndefinedNextAgent,
)
from tertulia.models.cache import Cache, InMemoryCache
from tertulia.models.defaults import DEFAULT_MODEL, FAST_MODEL, model_config
from tertulia.models.llm_config import LLMConfig
from tertulia.models.loaders import (
    config_list_from_dotenv,
    config_list_from_json,
    config_list_from_models,
    config_list_gpt4_gpt35,
    config_list_openai_aoai,
    filter_config,
    get_config_list,
)
from tertulia.models.providers.custom import ModelClient
from tertulia.models.wrapper import OpenAIWrapper
from tertulia.session import Session
from tertulia.tools import idempotent, needs_approval

if TYPE_CHECKING:
    from tertulia.agents.remote import RemoteAgent
    from tertulia.groups.groupchat import GroupChat
    from tertulia.groups.manager import GroupChatManager
    from tertulia.runtime.conversation import Conversation, TurnAnswer
    from tertulia.teams import Answer, Team
else:  # a program pays for importing these only if it uses them
    __getattr__ = _lazy.exports(
        __name__,
        {
            "Answer": "tertulia.teams",
            "Conversation": "tertulia.runtime.conversation",
            "GroupChat": "tertulia.groups.groupchat",
            "GroupChatManager": "tertulia.groups.manager",
            "RemoteAgent": "tertulia.agents.remote",
            "Team": "tertulia.teams",
            "TurnAnswer": "tertulia.runtime.conversation",
        },
    )

__version__ = "0.2.0.dev0"

__all__ = [
    "DEFAULT_MODEL",
    "FAST_MODEL",
    "Agent",
    "AgentNameConflict",
    "Answer",
    "AssistantAgent",
    "Budget",
    "Cache",
    "ChatResult",
    "ConversableAgent",
    "Conversation",
    "GroupChat",
    "GroupChatManager",
    "InMemoryCache",
    "InvalidCarryOverType",
    "LLMAgent",
    "LLMConfig",
    "ModelClient",
    "NoEligibleSpeaker",
    "OpenAIWrapper",
    "Refused",
    "RemoteAgent",
    "SenderRequired",
    "Session",
    "Team",
    "TertuliaError",
    "ToolError",
    "TurnAnswer",
    "UndefinedNextAgent",
    "UserProxyAgent",
    "a_initiate_chats",
    "config_list_from_dotenv",
    "config_list_from_json",
    "config_list_from_models",
    "config_list_gpt4_gpt35",
    "config_list_openai_aoai",
    "events",
    "filter_config",
    "gather_usage_summary",
    "get_config_list",
    "idempotent",
    "initiate_chats",
    "model_config",
    "needs_approval",
    "nonblocking",
    "register_function",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

import importlib
import logging
import subprocess
import sys

import pytest

import autogen
import tertulia

AGENTS = "Agent ConversableAgent AssistantAgent UserProxyAgent GroupChat GroupChatManager ChatResult register_function"
ERRORS = "AgentNameConflict NoEligibleSpeaker SenderRequired InvalidCarryOverType UndefinedNextAgent"
MODELS = "OpenAIWrapper ModelClient Completion ChatCompletion Cache config_list_from_json filter_config"
NAMES = {
    "": f"{AGENTS} {ERRORS} {MODELS} __version__ DEFAULT_MODEL FAST_MODEL LLMConfig oai agentchat runtime_logging",
    ".agentchat": f"{AGENTS} initiate_chats gather_usage_summary contrib",
    ".agentchat.agent": "Agent LLMAgent",
    ".agentchat.chat": "ChatResult initiate_chats a_initiate_chats",
    ".agentchat.contrib.capabilities.text_compressors": "TextCompressor",
    ".agentchat.conversable_agent": "ConversableAgent IOStream colored",
    ".agentchat.groupchat": "GroupChat GroupChatManager",
    ".oai": MODELS,
    ".oai.openai_utils": "config_list_from_dotenv config_list_openai_aoai get_config_list",
    ".exception_utils": ERRORS,
    ".cache": "Cache AbstractCache",
    ".cache.in_memory_cache": "InMemoryCache",
    ".code_utils": "extract_code execute_code infer_lang content_str create_virtual_env",
    ".coding": "CodeBlock CodeResult CodeExecutor LocalCommandLineCodeExecutor DockerCommandLineCodeExecutor",
    ".formatting_utils": "colored",
    ".graph_utils": "visualize_speaker_transitions_dict",
    ".io": "IOStream IOConsole",
    ".logger.file_logger": "FileLogger",
    ".logger.sqlite_logger": "SqliteLogger",
}


@pytest.mark.parametrize("path", NAMES)
def test_classic_names(path):
    module = importlib.import_module(f"autogen{path}")
    assert [name for name in NAMES[path].split() if not hasattr(module, name)] == []


def test_they_are_the_same_objects():
    assert autogen.agentchat.groupchat.GroupChat is autogen.GroupChat is tertulia.GroupChat


def test_logger_is_a_logger_and_a_package():
    from autogen.logger.base_logger import BaseLogger

    assert autogen.logger is logging.getLogger("tertulia")
    assert BaseLogger is autogen.runtime_logging.BaseLogger


@pytest.mark.parametrize(
    "statement",
    [
        "from autogen import AgentBuilder",
        "from autogen.agentchat.contrib.web_surfer import WebSurferAgent",
        "from autogen.coding import Unheard",
    ],
)
def test_a_name_that_is_left_out_says_so(statement):
    with pytest.raises(ImportError, match="Tertulia does not have"):
        exec(statement)


@pytest.mark.parametrize(
    "path", ["beta", "agentchat.realtime.experimental", "tools.experimental", "agents.experimental"]
)
def test_ag2s_other_apis_say_that_they_stay_out(path):
    with pytest.raises(ImportError, match=r"AG2's (rewrite|realtime|experimental)"):
        importlib.import_module(f"autogen.{path}")


def test_star_import_shadows_nothing_and_building_agents_loads_nothing_heavy():
    program = """
import io, os, sys
from autogen import *
io.StringIO()
AssistantAgent("a", llm_config={"model": "m"}), UserProxyAgent("u")
print(sorted({"openai", "pydantic", "genai_prices", "rich", "numpy"} & set(sys.modules)), os.listdir())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[] []\n"

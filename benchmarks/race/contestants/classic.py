"""The classic API. AutoGen 0.2.40 and Tertulia both run this one file."""

from functools import partial

import autogen
from contestants import KEY, MEMBERS, MODEL, ROUNDS, SYSTEM, TASK, add


def config(url):
    return {"config_list": [{"model": MODEL, "api_key": KEY, "base_url": url}], "cache_seed": None}


def build(url):
    assistant = autogen.AssistantAgent("assistant", SYSTEM, llm_config=config(url))
    return autogen.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False), assistant


def with_tool(url):
    user, assistant = build(url)
    autogen.register_function(add, caller=assistant, executor=user, description=add.__doc__)
    return user, assistant


def tools(url):
    user, assistant = with_tool(url)
    return lambda: user.initiate_chat(assistant, message=TASK, silent=True)


def many(url, count):
    pairs = [with_tool(url) for _ in range(count)]
    return [partial(user.a_initiate_chat, assistant, message=TASK, silent=True) for user, assistant in pairs]


def group(speaker_url, selector_url):
    members = [autogen.AssistantAgent(name, about, llm_config=config(speaker_url)) for name, about in MEMBERS.items()]
    chat = autogen.GroupChat(members, [], max_round=ROUNDS + 1)
    manager = autogen.GroupChatManager(chat, llm_config=config(selector_url), silent=True)
    user = autogen.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    return lambda: user.initiate_chat(manager, message=TASK, silent=True)

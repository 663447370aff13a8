"""The programs that are measured. They say `import autogen`, and run unchanged on Tertulia and on AutoGen 0.2.40."""

import os
import tempfile
from pathlib import Path

from tool_cases import TOOLS

import autogen

AUTO_REPLIES = 3


def model(max_tokens):
    entry = {"model": "model", "base_url": os.environ["QUALITY_SERVER"], "api_key": "none", "price": [0, 0]}
    return {"config_list": [entry], "temperature": 0, "max_tokens": max_tokens, "timeout": 3000, "cache_seed": None}


def proxy(**settings):
    return autogen.UserProxyAgent("user", human_input_mode="NEVER", max_consecutive_auto_reply=AUTO_REPLIES, **settings)


def with_code(task, case):
    """The README's pair."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in case.get("files", {}).items():
            Path(folder, name).write_text(text)
        user = proxy(code_execution_config={"work_dir": folder, "use_docker": False, "timeout": 20})
        return user.initiate_chat(autogen.AssistantAgent("assistant", llm_config=model(320)), message=task, silent=True)


def with_tools(task, case):
    assistant, user = autogen.AssistantAgent("assistant", llm_config=model(120)), proxy(code_execution_config=False)
    for tool in TOOLS[case["tools"]]:
        autogen.register_function(tool, caller=assistant, executor=user, description=tool.__doc__)
    return user.initiate_chat(assistant, message=task, silent=True)


def next_speaker(task, case, **settings):
    person, members = case["turns"][0][0], {}
    for name, description in case["members"].items():
        if name == person:
            members[name] = autogen.UserProxyAgent(name, description=description, code_execution_config=False)
        else:
            members[name] = autogen.AssistantAgent(name, description=description, llm_config=False)
    messages = [{"role": "user", "name": name, "content": text} for name, text in case["turns"]]
    group = autogen.GroupChat(list(members.values()), messages, **settings)
    manager = autogen.GroupChatManager(group, llm_config=model(40))
    return group.select_speaker(members[messages[-1]["name"]], manager).name


def next_speaker_unshortened(task, case):
    """A transform of one's own turns Tertulia's shortening off."""
    return next_speaker(task, case, select_speaker_transform_messages=list)


def bare_model(task, case):
    """One call, with no prompt but the task."""
    client = autogen.OpenAIWrapper(**model(320))
    return client.create(messages=[{"role": "user", "content": task}]).choices[0].message.content or ""

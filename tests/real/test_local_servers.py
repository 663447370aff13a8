"""The main job against real servers. llama.cpp comes with the `local` extra; Ollama is used if it is on PATH."""

import json
import shutil

import pytest
from pydantic import BaseModel
from real import servers
from real.small_model import small_model_gguf

from tertulia import ConversableAgent, GroupChat, GroupChatManager, events, register_function

FRANCE = "What is the capital of France?"
FILLER = "The river runs past the mill and under the old stone bridge. "


@pytest.fixture(scope="module", params=["llama_cpp", "ollama"])
def real(request, tmp_path_factory):
    if request.param == "ollama" and not shutil.which("ollama"):
        pytest.skip("ollama is not on PATH")
    with getattr(servers, request.param)(small_model_gguf(), tmp_path_factory.mktemp(request.param)) as server:
        yield server


def agent(real, name, **settings):
    config = real.entry | {"temperature": 0, "max_tokens": 24} | settings
    return ConversableAgent(name, "Answer briefly.", llm_config=config, human_input_mode="NEVER")


def person():
    return ConversableAgent("user", llm_config=False, human_input_mode="NEVER")


def said(text, role="user"):
    return {"role": role, "content": text}


def test_a_chat(real, call):
    result = call(person().initiate_chat, agent(real, "assistant"), message=FRANCE, max_turns=1)
    assert "Paris" in result.summary
    assert f"<|im_start|>user\n{FRANCE}<|im_end|>" in real.last_prompt()


@pytest.mark.parametrize("streamed", [False, True])
def test_a_tool_loop(real, call, streamed):
    asked = []

    def weather(city: str) -> str:
        """The weather in a city."""
        asked.append(city)
        return "sunny"

    examples = []  # A model this small calls a tool only by imitation.
    for city, sky in [("Rome", "cloudy"), ("Oslo", "snowy"), ("Lima", "windy")]:
        function = {"name": "weather", "arguments": json.dumps({"city": city})}
        examples += [
            said(f"What is the weather in {city}?"),
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": city, "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": city, "content": sky},
            said(f"It is {sky} in {city}.", "assistant"),
        ]
    assistant, user = agent(real, "assistant", max_tokens=48, stream=streamed), person()
    assistant.register_hook("process_all_messages_before_reply", lambda messages: examples + messages)
    register_function(weather, caller=assistant, executor=user)
    result = call(user.initiate_chat, assistant, message="What is the weather in Paris?", max_turns=2)
    assert (asked, result.summary) == (["Paris"], "It is sunny in Paris.")


def test_a_group_whose_speakers_the_model_chooses(real, call):
    members = [agent(real, name, max_tokens=8) for name in ("Ann", "Bob", "Cyd")]
    group = GroupChat(members, max_round=4, allow_repeat_speaker=False)
    manager = GroupChatManager(group, llm_config=real.entry | {"temperature": 0})
    call(person().initiate_chat, manager, message="Name a fruit.")
    assert len(group.messages) == 4 and all(message["content"] for message in group.messages)
    before_last = group.messages[-2]
    assert f"{before_last['name']}: {before_last['content']}" in real.last_prompt()


def test_a_speaker_who_talks_twice_starts_a_new_message(real, call):
    ann, bob = agent(real, "Ann", max_tokens=8), agent(real, "Bob")
    group = GroupChat([ann, bob], max_round=4, speaker_selection_method=lambda last, group: ann)
    call(person().initiate_chat, GroupChatManager(group, llm_config=False), message="Tell a story.")
    assert [message["name"] for message in group.messages] == ["user", "Ann", "Ann", "Ann"]
    assert real.last_prompt().rpartition("<|im_start|>")[2].strip('" \n') == "assistant"


def test_a_stream(real, call):
    heard = []
    with events.subscribe(heard.append, tokens=True):
        result = call(person().initiate_chat, agent(real, "assistant"), message=FRANCE, max_turns=1)
    tokens = [event.text for event in heard if isinstance(event, events.Token)]
    assert len(tokens) > 3 and "".join(tokens) == result.summary and "Paris" in result.summary


def test_a_structured_reply(real):
    class Capital(BaseModel):
        city: str

    reply = agent(real, "assistant", response_format=Capital, max_tokens=64).generate_reply([said(FRANCE)])
    assert Capital.model_validate_json(reply).city


def test_an_overflow_loses_old_turns_and_keeps_the_task(real, call):
    history = [said("The task: remember the word marmalade."), said("I will.", "assistant")]
    for number in range(20):
        history += [said(f"Page {number}. {FILLER * 5}"), said("Read.", "assistant")]
    heard = []
    with events.subscribe(heard.append):
        reply = call(agent(real, "assistant", max_tokens=4).generate_reply, [*history, said(FRANCE)])
    prompt = real.last_prompt()
    assert reply and any(isinstance(event, events.ContextTrimmed) for event in heard)
    assert "marmalade" in prompt and "Page 19." in prompt and FRANCE in prompt and "Page 1." not in prompt


def test_one_message_that_is_too_long_fails_and_is_not_cut_in_silence(real, call):
    with pytest.raises(Exception, match="too long"):
        call(agent(real, "assistant").generate_reply, [said(FILLER * 1000 + FRANCE)])


def test_a_chat_goes_on_after_a_call_that_was_cut_off(real):
    function = {"name": "weather", "arguments": '{"city": "Par'}
    history = [
        said("What is the weather in Paris?"),
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": "Not run: the call was cut off."},
    ]
    assert agent(real, "assistant", max_tokens=4).generate_reply(history)

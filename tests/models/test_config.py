import json
import traceback
from pathlib import Path

import pytest

import autogen
from autogen import LLMConfig

KEY = "sk-canary-0123456789"
ENTRIES = [{"model": "gpt-4", "api_key": KEY, "tags": ["big", "é"]}, {"model": "gpt-4o", "api_type": "azure"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_comes_from_a_file_or_a_variable(monkeypatch, tmp_path, encoding):
    (tmp_path / "LIST").write_text(json.dumps(ENTRIES, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert autogen.config_list_from_json("LIST", tmp_path) == ENTRIES
    for value in (str(tmp_path / "LIST"), json.dumps(ENTRIES)):
        monkeypatch.setenv("LIST", value)
        loaded = autogen.config_list_from_json("LIST")
        assert (loaded, KEY in repr(loaded), KEY in json.dumps(loaded)) == (ENTRIES, False, True)


@pytest.mark.parametrize("text", [None, "", f'[{{"api_key": "{KEY}",}}]', f"[{{'api_key': '{KEY}'}}]", f'["{KEY}"]'])
def test_a_bad_list_is_named_and_not_shown(text):
    if text is not None:
        Path("LIST").write_text(text)
    with pytest.raises(FileNotFoundError if text is None else ValueError, match="LIST") as caught:
        autogen.config_list_from_json("LIST")
    assert KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("criteria", "exclude", "kept"),
    [
        ({"model": "gpt-4o"}, False, [1]),
        ({"model": {"gpt-4", "gpt-4o"}, "tags": ["é", "x"]}, False, [0]),
        ({"api_type": ["openai", None]}, False, [0]),
        ({"model": ["gpt-4"], "api_type": ["azure"]}, False, []),
        ({"model": ["gpt-4"], "api_type": ["azure"]}, True, []),
        ({"tags": ["big"]}, True, [1]),
    ],
)
def test_filters(criteria, exclude, kept):
    assert autogen.filter_config(ENTRIES, criteria, exclude) == [ENTRIES[index] for index in kept]


def test_key_files():
    for name, text in {
        "key_openai": "\ufeffk1\r\n\r\nk2",
        "key_aoai": "k3\n",
        "base_aoai": "https://x.invalid",
    }.items():
        Path(f"{name}.txt").write_text(text)
    azure = {"api_key": "k3", "base_url": "https://x.invalid", "api_type": "azure", "api_version": "2024-02-01"}
    assert autogen.config_list_openai_aoai() == [{"api_key": "k1"}, {"api_key": "k2"}, azure]
    assert autogen.config_list_gpt4_gpt35(exclude="openai") == [
        azure | {"model": m} for m in ("gpt-4", "gpt-3.5-turbo")
    ]
    assert autogen.get_config_list([" ", "k"], ["a", "b"]) == [{"api_key": "k", "base_url": "b"}]


def test_dotenv():
    Path(".env").write_text('\ufeffOPENAI_API_KEY=k1\r\nexport MINE="k2"\r\n')
    wanted = {"mine": {"api_key_env_var": "MINE", "api_type": "azure"}, "keyless": "UNSET"}
    assert autogen.config_list_from_dotenv(".env", wanted) == [
        {"model": "gpt-4", "api_key": "k1"},
        {"model": "gpt-3.5-turbo", "api_key": "k1"},
        {"model": "mine", "api_key": "k2", "api_type": "azure"},
    ]


@pytest.mark.parametrize("source", ["TERTULIA_MODEL", "OAI_CONFIG_LIST"])
def test_an_assistant_finds_its_model_at_its_first_reply(server, call, monkeypatch, source):
    agent, entry = autogen.AssistantAgent("a"), server.model("m", "found")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv(source, "openai:m" if source == "TERTULIA_MODEL" else json.dumps([entry]))
    assert call(agent.generate_reply, [{"content": "q"}]) == "found"


def test_llm_config(server, call):
    Path("list.json").write_text(json.dumps([*ENTRIES, server.model("m", "ok", tags=["mine"])]))
    config = LLMConfig.from_json(path="list.json", temperature=0.5)
    assert (config["temperature"], config.config_list[1].model, KEY in repr(config)) == (0.5, "gpt-4o", False)
    assert len(config.where(exclude=True, tags="mine").config_list) == 2
    agent = autogen.ConversableAgent("a", llm_config=config.where(tags="mine"))
    assert (call(agent.generate_reply, [{"content": "q"}]), server.requests[0]["temperature"]) == ("ok", 0.5)
    assert agent.llm_config.config_list[0].model == "m"
    with pytest.raises(ValueError, match="model"):
        config.where(model="other")


def test_a_with_block_makes_a_config_current():
    outer, inner = autogen.LLMConfig(model="a", api_type="openai"), autogen.LLMConfig({"model": "b"})
    with outer:
        with inner:
            assert autogen.LLMConfig.current is inner
        assert autogen.LLMConfig.get_current_llm_config() is outer
    assert autogen.LLMConfig.current is None

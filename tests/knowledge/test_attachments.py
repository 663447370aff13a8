import gc
from pathlib import Path

import pytest
from support import proxy, said

from tertulia import AssistantAgent, Team, register_function
from tertulia.errors import ConfigError
from tertulia.knowledge import DocumentIndex, RetrieveAssistantAgent, RetrieveUserProxyAgent
from tertulia.knowledge.attachments import linked
from tertulia.session import Session
from tertulia.testing import Call

LEASE = r"{\rtf1\ansi The rent is 900 euros a month.\par}"
LEASE_LABEL = '[lease.rtf, from "The rent is 900 euros"]'


@pytest.fixture
def attached(write):
    def session_of(user, **files):
        session = Session(user)
        for name, content in files.items():
            name = name.replace("_", ".")
            session.attachments[name] = write(f"work/{user}/{name}", content).absolute()
        return session

    return session_of


def test_an_attachment_is_found_in_its_own_conversation_only(docs, attached, counting, call):
    index, ana, ben = (
        DocumentIndex(docs, embedder=counting),
        attached("ana", lease_rtf=LEASE),
        attached("ben", a_md="Hi"),
    )
    with ana.use():
        assert [hit.source for hit in call(index.search, "Dogs on Fridays", 2)] == ["lease.rtf", "docs/pets.md"]
        assert "900" not in str(DocumentIndex(docs, embedder=counting, attachments=False).search("rent"))
    with ben.use():
        assert "900" not in str(call(index.search, "rent", 99))
    assert "900" not in str(index.search("rent", 99)) + str(DocumentIndex(embedder=counting).search("rent", 99))
    assert b"rent is" not in index.store.path.read_bytes()

    folder = ana.cache_folder
    del ana
    gc.collect()
    assert not folder.exists()


def test_the_model_hears_which_files_are_attached_and_which_could_not_be_read(attached, counting, server, call):
    assistant = AssistantAgent("a", llm_config=server.model("m", Call("search_documents", query="rent"), "TERMINATE"))
    register_function(DocumentIndex([], embedder=counting).as_tool(), caller=assistant, executor=(user := proxy()))
    with attached("ana", lease_rtf=LEASE, old_doc=b"\xd0\xcf\x11\xe0", photo_png=b"\x89PNG").use():
        result = said(call(user.initiate_chat, assistant, message="What is my rent?"))[2]
    assert result.split("\n\n") == [
        f"{LEASE_LABEL}\nThe rent is 900 euros a month.",
        "The user attached lease.rtf.",
        "The attached file old.doc was not searched: it is in a format that is not read: save it as DOCX.",
    ]


def test_a_link_that_code_put_in_an_attachments_place_is_not_followed(attached, counting, write):
    session = attached("ana", notes_md="Mine")
    session.attachments["notes.md"].unlink()
    session.attachments["notes.md"].symlink_to(write("private.md", "canary").absolute())
    with session.use():
        assert DocumentIndex([], embedder=counting).search("canary") == []


def test_no_documents_is_an_error_only_outside_a_conversation(attached, counting):
    with attached("ana").use():
        assert DocumentIndex([], embedder=counting).search("rent") == []
    with pytest.raises(ConfigError, match="no documents are given"):
        DocumentIndex([], embedder=counting).search("rent")


def test_only_citations_of_attachments_become_links(attached):
    session = attached("ana", **{"my plan (2)_pdf": ""})
    url = session.attachments["my plan (2).pdf"].as_uri()
    others = "[other.pdf, page 2] [my plan (2).pdf](done) `[my plan (2).pdf]`"
    assert linked(f"[my plan (2).pdf, page 3] [my plan (2).pdf] {others}", session) == (
        f"[my plan (2).pdf, page 3]({url}#page=3) [my plan (2).pdf]({url}) {others}"
    )


@pytest.mark.parametrize("retrieves", [True, False])
def test_a_team_answers_from_a_file_of_an_earlier_turn_and_links_to_it(server, write, call, retrieves):
    model = server.model("m", "Got it. TERMINATE", f"900 euros {LEASE_LABEL}. TERMINATE")
    if retrieves:
        user = RetrieveUserProxyAgent("user", "NEVER", code_execution_config=False)
        team = Team(user, RetrieveAssistantAgent("reader", llm_config=model))
    else:
        team = Team(proxy(), AssistantAgent("assistant", llm_config=model))
    call(team.ask, "Here is my lease.", files=[write("mine/lease.rtf", LEASE)])
    answer = call(team.ask, "What do I pay?")
    question = server.asked("m")[-1]["messages"][-1]["content"]
    assert f"{LEASE_LABEL}\nThe rent is 900" in question and "rtf1" not in server.prompt("m")
    url = answer.text.removeprefix(f"900 euros {LEASE_LABEL}(file://").removesuffix(").")
    assert Path(url).read_text() == LEASE

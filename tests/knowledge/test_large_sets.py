import subprocess
import sys
import threading

import pytest

from tertulia import Team
from tertulia.knowledge import DocumentIndex, RetrieveAssistantAgent, RetrieveUserProxyAgent


class Held:
    """An embedder whose large batches, which only the backlog makes, wait until `go` is set."""

    def __init__(self, embed):
        self.embed, self.go, self.has_begun, self.error = embed, threading.Event(), threading.Event(), None

    def __call__(self, texts):
        if len(texts) == 32:
            self.thread = threading.current_thread()
            self.has_begun.set()
            self.go.wait()
            if error := self.error:
                self.error = None
                raise error
        return self.embed(texts)


@pytest.fixture
def large(write, counting):
    write("big.txt", "".join(f"Part K{number} is in stock.\n" for number in range(1000)))
    held = Held(counting)
    index = DocumentIndex("big.txt", embedder=held, by_line=True)
    yield index, held
    held.go.set()
    index.update()


def test_keywords_answer_at_once_and_say_that_results_are_partial(large, notices, call):
    index, held = large
    hits = call(index.search, "Where is K987?")
    assert hits[0].place == "line 988" and hits[0].distance < 1
    assert hits.partial and 900 < hits.pending < 1000 and "partial" in notices[0]
    assert "These results are partial" in index.as_tool()("K5")
    assert index.search("stock", containing="K42 ")[0].place == "line 43"

    assert held.has_begun.wait(60)
    held.go.set()
    call(index.update)
    assert not index.search("K987").partial and "partial" not in index.as_tool()("K5")
    assert len(index.store.vectors("big.txt")) == 1000


def test_the_model_is_told_that_passages_are_partial(large, server):
    user = RetrieveUserProxyAgent("user", "NEVER", retrieve_config={"index": large[0]}, code_execution_config=False)
    Team(user, RetrieveAssistantAgent("reader", llm_config=server.model("m", "In stock."))).ask("Where is K987?")
    assert "These results are partial" in server.prompt("m") and "Part K987" in server.prompt("m")


def test_a_file_that_changes_meanwhile_gets_no_stale_vectors(large, write):
    index, held = large
    index.search("K1")
    assert held.has_begun.wait(60)
    write("big.txt", "All sold.")
    assert [hit.text for hit in index.search("sold")] == ["All sold."]
    held.go.set()
    index.update()
    assert [(hit.text, round(hit.distance, 3)) for hit in index.search("All sold.")] == [("All sold.", 0)]


def test_a_failure_in_the_background_is_told_and_tried_again(large, notices):
    index, held = large
    held.error = ConnectionError("The service is down.")
    index.search("K1")
    assert held.has_begun.wait(60)
    held.go.set()
    held.thread.join()
    assert index.search("K2")[0].place == "line 3" and any("The service is down." in notice for notice in notices)


def test_a_program_ends_cleanly_while_the_real_model_is_at_work(write):
    write("big.txt", "".join(f"Part K{number} is in stock.\n" for number in range(5000)))
    program = (
        "from tertulia.knowledge import DocumentIndex as D\nassert D('big.txt', by_line=True).search('K7').partial"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 0 and "Error" not in ended.stderr

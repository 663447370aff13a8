"""Finding, downloading and converting the embedded model's weights."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from real.small_model import MODEL, ask, small_model_folder, small_model_gguf, variant

from tertulia.errors import ModelError
from tertulia.models import local
from tertulia.models.local import folders, weights
from tertulia.models.local.server import LlamaServer

FRANCE = "What is the capital of France?"
DAYS = "The days of the week are Monday, Tuesday,"
# Transformers 5.27's greedy continuation, in float32.
CONTINUATION = " Wednesday, Thursday, Friday, Saturday, Sunday, and the rest of the week"


@pytest.fixture
def folder(monkeypatch, tmp_path_factory):
    """SmolLM2's safetensors. What a test converts stays out of the developer's cache."""
    found = small_model_folder()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("assets")))
    return found


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
def test_a_conversion_reads_and_writes_as_the_original_does(folder, tmp_path, architecture):
    """The two architectures compute the same from these weights, but llama.cpp lays them out differently."""
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(str(folder / "tokenizer.json"))
    _, path = weights.locate(variant(folder, tmp_path, config=lambda config: config.update(model_type=architecture)))
    server = LlamaServer(path, 256)
    text = "In 2024, naïve Zoë's  def f(x):\n\t\treturn x**3.14 # 你好 🙂<|im_end|>\r\n"
    assert server.ask("/tokenize", {"content": text})["tokens"] == tokenizer.encode(text).ids
    assert server.ask("/completion", {"prompt": DAYS, "temperature": 0, "n_predict": 16})["content"] == CONTINUATION
    server.stop()


def test_a_folder_is_converted_once_and_again_when_it_changes(folder, tmp_path):
    model = variant(folder, tmp_path, config=lambda config: None)
    _, first = weights.locate(model)
    made = first.stat().st_mtime_ns
    assert weights.locate(model)[1].stat().st_mtime_ns == made
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert weights.locate(model)[1].exists() and not first.exists()


def test_a_gguf_file_or_its_folder_is_used_as_it_is(tmp_path):
    (tmp_path / "my model.gguf").symlink_to(small_model_gguf())
    for model in (tmp_path, tmp_path / "my model.gguf"):
        assert "Paris" in ask(FRANCE, model=str(model)).choices[0].message.content


@pytest.mark.parametrize(
    ("names", "wanted", "chosen"),
    [
        (["m-Q8_0.gguf", "m-q4_k_m.gguf", "m-IQ4_K_M.gguf", "mmproj-Q4_K_M.gguf"], "", ["m-q4_k_m.gguf"]),
        (["m-Q4_0_4_4.gguf", "m-Q8_0.gguf"], "", ["m-Q8_0.gguf"]),
        (["m.BF16.gguf", "m.F16.gguf"], "f16", ["m.F16.gguf"]),
        (["README.md", "m.f16.gguf"], "", ["m.f16.gguf"]),
        (["Q6_K/m-00002-of-00002.gguf"], "Q6_K", ["Q6_K/m-00001-of-00002.gguf", "Q6_K/m-00002-of-00002.gguf"]),
        (["m-Q8_0.gguf"], "Q2_K", []),
    ],
)
def test_which_gguf_file_is_chosen(names, wanted, chosen):
    assert folders.choose_gguf(names, wanted) == chosen


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"config": lambda config: config.update(model_type="gemma3")}, "architecture gemma3.*GGUF"),
        ({"config": lambda config: config.update(rope_scaling={"type": "longrope"})}, "longrope.*GGUF"),
        ({"tokenizer_config": lambda config: config.pop("chat_template")}, "no chat template"),
    ],
)
def test_unusable_folders_name_the_cause(folder, tmp_path, changes, cause):
    with pytest.raises(ModelError, match=cause):
        ask("Hi", model=variant(folder, tmp_path, **changes))


def test_unusable_files_name_the_cause(folder, tmp_path):
    variant(folder, tmp_path)
    with (folder / "model.safetensors").open("rb") as whole:
        (tmp_path / "model.safetensors").unlink()
        (tmp_path / "model.safetensors").write_bytes(whole.read(100_000))
    gguf = small_model_gguf().read_bytes()
    (tmp_path / "cut.gguf").write_bytes(gguf[:3_000_000])
    (tmp_path / "novel.gguf").write_bytes(gguf.replace(b"llama", b"novel", 1))
    causes = {
        "": "damaged or incomplete",
        "cut.gguf": "corrupted or incomplete",
        "novel.gguf": "unknown model architecture: 'novel'",
        "absent.gguf": "not a GGUF file, a folder or a name",
        "config.json": "not a GGUF file, a folder or a name",
    }
    for name, cause in causes.items():
        with pytest.raises(ModelError, match=cause):
            ask("Hi", model=str(tmp_path / name))


def test_short_memory_chooses_a_model_that_fits(folder, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=5 * 10**8))
    assert local.describe("default").startswith(MODEL) and "0.5 GB is free" in local.describe("default")


@pytest.fixture
def hub(tmp_path):
    """A hub with the repositories in `hub.files`, which refuses a file whose content is None."""
    files, asked = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            repository, _, name = self.path.removeprefix("/api/models").strip("/").partition("/resolve/main/")
            if repository not in files:
                return self.send_error(404)
            listing = {"id": repository, "siblings": [{"rfilename": each} for each in files[repository]]}
            body = files[repository][name] if name else json.dumps(listing).encode()
            if body is None:
                return self.send_error(403)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            return self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    def run(code):
        settings = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        head = "from tertulia.models import local\nrequest = {'messages': [{'role': 'user', 'content': 'Hi'}]}\n"
        command = [sys.executable, "-c", head + code]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(files=files, asked=asked, run=run)
        server.shutdown()


def test_a_refused_default_gives_way_once_to_the_best_model_that_downloads(hub):
    default, absent, third, _ = weights.DEFAULTS
    hub.files[default] = {"m.gguf": None}
    hub.files[third] = {"m-F16.gguf": None, "m-Q8_0.gguf": small_model_gguf().read_bytes()}
    done = hub.run("""
local.weights.free_memory = lambda: 10**10
for _ in range(2):
    print(local.complete(request | {"max_tokens": 1})["model"])
""")
    (notice,) = (line for line in done.stderr.splitlines() if not line.startswith("Downloading"))
    assert f"{default}, because the hub refused it (HTTP 403); or {absent}, because the hub has no such" in notice
    assert done.stdout.split() == [third, third]

    hub.asked.clear()
    assert "is on disk" in hub.run(f"print(local.describe('{third}:q8_0'))").stdout
    assert not hub.asked
    assert "It has: m-F16.gguf, m-Q8_0.gguf" in hub.run(f"local.describe('{third}:Q2_K')").stderr


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    small_model_gguf()
    settings = dict.fromkeys(("config.json", "tokenizer.json", "tokenizer_config.json"), b'{"model_type": "phi3"}')
    hub.files["some/model"] = {**settings, "model.safetensors": b"weights"}
    assert "architecture phi3" in hub.run("local.complete(request | {'model': 'some/model'})").stderr
    assert not any("safetensors" in path for path in hub.asked)

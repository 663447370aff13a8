"""Real model servers on loopback, each with SmolLM2-135M, a small window and a chat template that has tools."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from support import reserved_port

WINDOW = 1024

JINJA_TEMPLATE = """\
{%- if tools %}<|im_start|>system
Functions: {% for tool in tools %}{{ tool | tojson }} {% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ "user" if message.role == "tool" else message.role }}
{{ message.content }}
{%- for call in message.tool_calls %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

GO_TEMPLATE = """\
{{- if .Tools }}<|im_start|>system
Functions: {{ range .Tools }}{{ . }} {{ end }}<|im_end|>
{{ end }}
{{- range .Messages }}<|im_start|>{{ if eq .Role "tool" }}user{{ else }}{{ .Role }}{{ end }}
{{ .Content }}
{{- if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""

# llama.cpp's server as xllamacpp builds it, with its own defaults and none of Tertulia's code.
LLAMA_CPP = """
import sys, xllamacpp
params = xllamacpp.CommonParams()
params.model.path, params.chat_template, params.path_prompts_log_dir = sys.argv[1:4]
params.n_ctx = int(sys.argv[4])
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
params.verbosity = 1
server = xllamacpp.Server(params)
print(server.listening_address, flush=True)
sys.stdin.read()
"""


class RealServer(NamedTuple):
    entry: dict
    last_prompt: Callable[[], str]
    """What the model last read, by the server's own log."""


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def llama_cpp(gguf, folder):
    def last_prompt():
        return max(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns).read_text()

    command = [sys.executable, "-c", LLAMA_CPP, gguf, JINJA_TEMPLATE, folder, str(WINDOW)]
    with running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        address = process.stdout.readline().strip()
        assert address.startswith("http://127.0.0.1:")
        yield RealServer({"model": "smol", "base_url": f"{address}/v1", "price": 0}, last_prompt)


@contextmanager
def ollama(gguf, folder):
    def last_prompt():
        return log.read_text().rpartition('msg="completion request" prompt=')[2].partition("\n")[0].replace("\\n", "\n")

    host = f"127.0.0.1:{reserved_port()}"
    settings = {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models"), "OLLAMA_HOST": host}
    settings |= {"OLLAMA_CONTEXT_LENGTH": str(WINDOW), "OLLAMA_DEBUG": "2", "OLLAMA_NO_CLOUD": "1"}
    options = {"env": os.environ | settings, "cwd": folder}
    (folder / "Modelfile").write_text(f'FROM {gguf}\nPARAMETER num_thread 1\nTEMPLATE """{GO_TEMPLATE}"""\n')
    log = folder / "log"
    with log.open("w") as output, running(["ollama", "serve"], stdout=output, stderr=output, **options) as process:
        while subprocess.run(["ollama", "list"], capture_output=True, **options).returncode:
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        subprocess.run(["ollama", "create", "smol"], check=True, capture_output=True, **options)
        yield RealServer({"api_type": "ollama", "model": "smol", "base_url": f"http://{host}"}, last_prompt)

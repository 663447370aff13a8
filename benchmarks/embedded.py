"""The embedded model against llama.cpp itself, on the same GGUF file: `python benchmarks/embedded.py [MODEL] [RUNS]`.

Each run is a fresh process that loads the model, then answers two requests as streams. llama.cpp is called directly,
through xllamacpp, with its own defaults and the same window and threads. Tertulia is called through an agent.
"""

import json
import statistics
import subprocess
import sys
import time

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
WRITTEN = 64
STORY = [{"role": "system", "content": "Be thorough."}, {"role": "user", "content": "Tell a long story about a city."}]
PAGE = " ".join(f"On day {day} the river rose by {day * 7 % 11} feet." for day in range(16))
READING = [{"role": "system", "content": PAGE}, {"role": "user", "content": "Sum it up."}]
ROWS = ("Writing, tokens/s", "Reading, tokens/s", "Load to first token, s", "Memory, GB")


def llama_cpp(model, path, window, threads):
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path, params.n_ctx, params.verbosity = path, int(window), 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = int(threads)
    server = xllamacpp.Server(params)

    def ask(messages, max_tokens):
        times, usage = [], {}

        def hear(chunk):
            usage.update(chunk.get("usage") or {})
            if any(choice["delta"].get("content") for choice in chunk["choices"]):
                times.append(time.perf_counter())

        request = {"messages": messages, "max_tokens": max_tokens, "temperature": 0, "stream": True}
        server.handle_chat_completions(request | {"stream_options": {"include_usage": True}}, hear)
        return times, usage

    return ask


def tertulia(model, path, window, threads):
    from tertulia import ConversableAgent, events

    def ask(messages, max_tokens):
        times, usage = [], {}

        def hear(event):
            if isinstance(event, events.Token):
                times.append(time.perf_counter())
            elif isinstance(event, events.ModelCalled):
                usage.update(event.response["usage"])

        entry = {"api_type": "local", "model": model, "max_tokens": max_tokens, "temperature": 0}
        with events.subscribe(hear, tokens=True):
            ConversableAgent("assistant", messages[0]["content"], llm_config=entry).generate_reply(messages[1:])
        return times, usage

    return ask


def measure(side, *settings):
    """One side's figures, in the order of ROWS."""
    began = time.perf_counter()
    ask = {"tertulia": tertulia, "llama.cpp": llama_cpp}[side](*settings)
    times, usage = ask(STORY, WRITTEN)
    load, writing = times[0] - began, (usage["completion_tokens"] - 1) / (times[-1] - times[0])

    began = time.perf_counter()
    times, usage = ask(READING, 1)
    reading = (usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]) / (times[0] - began)

    import psutil

    processes = [psutil.Process(), *psutil.Process().children()]
    return writing, reading, load, sum(process.memory_info().rss for process in processes) / 1e9


def compare(model=MODEL, runs="3"):
    from tertulia.models.local import engine, server, weights

    settings = [model, str(weights.locate(model)[1]), str(engine.FIRST_WINDOW), str(server.thread_count())]
    results = {"tertulia": [], "llama.cpp": []}
    for _ in range(int(runs)):  # Taking turns spreads other load on the machine over both.
        for side, figures in results.items():
            run = subprocess.run([sys.executable, __file__, "--side", side, *settings], capture_output=True, text=True)
            assert run.returncode == 0, run.stderr
            figures.append(json.loads(run.stdout.splitlines()[-1]))
    print(
        f"{model}, {settings[-1]} threads, median of {runs}\n\n| | Tertulia | llama.cpp | Ratio |\n|---|---:|---:|---:|"
    )
    for index, row in enumerate(ROWS):
        ours, theirs = (statistics.median(run[index] for run in figures) for figures in results.values())
        print(f"| {row} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        compare(*sys.argv[1:])

"""Runs llama.cpp's server in a process of its own, which ends when its parent does.

Settings come as one line of JSON on stdin, where other users cannot read the key. The address goes to stdout.
"""

import json
import os
import sys


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    sys.path[:] = settings.pop("sys_path")
    import xllamacpp

    parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What llama.cpp prints belongs in its log.

    params = xllamacpp.CommonParams()
    params.model.path = settings.pop("path")
    params.model_alias = {"embedded"}  # The list of models needs no key, and would show the path.
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings.pop("threads")
    # Weights are rearranged for the processor as they load, so a mapped file would be a second copy in memory.
    params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    for name, value in settings.items():
        setattr(params, name, value)
    try:
        server = xllamacpp.Server(params)
    except RuntimeError:
        sys.exit(1)  # The log has the cause.
    print(server.listening_address, file=parent, flush=True)
    sys.stdin.read()
    os._exit(0)  # at once, though a prompt is being read


if __name__ == "__main__":
    main()

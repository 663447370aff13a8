"""Runs llama.cpp's server in a process of its own, which ends when its parent does.

Settings come as one line of JSON on stdin, where other users cannot read the key. The address goes to stdout.
"""

import ctypes
import json
import mmap
import os
import sys


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    sys.path[:] = settings.pop("sys_path")
    import xllamacpp  # type: ignore[import-untyped]

    parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What llama.cpp prints belongs in its log.

    params = xllamacpp.CommonParams()
    params.model.path = settings.pop("path")
    params.model_alias = {"embedded"}  # The list of models needs no key, and would show the path.
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings.pop("threads")
    params.fit_params = len(xllamacpp.get_device_info()) > 1  # It takes time, and only shares out layers to GPUs.
    for name, value in settings.items():
        setattr(params, name, value)
    try:
        server = xllamacpp.Server(params)
    except RuntimeError:
        sys.exit(1)  # The log has the cause.
    print(server.listening_address, file=parent, flush=True)
    if sys.platform == "linux":
        _release_mapped(params.model.path)
    sys.stdin.read()
    os._exit(0)  # at once, though a prompt is being read


def _release_mapped(path: str) -> None:
    """Most weights are copied as they load, into an order that suits the processor. Hand back the file's pages.

    Those that are still in use come back when they are next read.
    """
    with open("/proc/self/maps", errors="surrogateescape") as mappings:
        ranges = [line.split()[0] for line in mappings if line.endswith(f" {os.path.realpath(path)}\n")]
    for addresses in ranges:
        start, end = (int(address, 16) for address in addresses.split("-"))
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


if __name__ == "__main__":
    main()

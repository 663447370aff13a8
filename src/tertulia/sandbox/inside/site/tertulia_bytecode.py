# mypy: ignore-errors
"""Lets generated code's Python use the compiled files that `sandbox/bytecode.py` keeps, and list those it lacks."""

import os

_CACHE = os.environ.get("TERTULIA_BYTECODE")
_Loader = type(__loader__)
_get_data, _source_to_code = _Loader.get_data, _Loader.source_to_code


def get_data(self, path):
    if isinstance(path, str) and path.endswith(".pyc"):
        try:
            return _get_data(self, _CACHE + path.replace("/__pycache__/", "/"))
        except OSError:
            pass
    return _get_data(self, path)


def source_to_code(self, data, path, *args, **kwargs):
    try:
        with open(os.path.join(os.environ["TMPDIR"], ".uncompiled"), "a") as listed:
            listed.write(f"{path}\n")
    except (OSError, KeyError):
        pass
    return _source_to_code(self, data, path, *args, **kwargs)


if _CACHE:
    _Loader.get_data, _Loader.source_to_code = get_data, source_to_code

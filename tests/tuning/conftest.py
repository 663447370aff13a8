import pytest

from tertulia.tuning import Completion


@pytest.fixture(autouse=True)
def _fresh_class_settings(monkeypatch):
    monkeypatch.setattr(Completion, "_cache", None)
    monkeypatch.setattr(Completion, "_last_eval_func", None)

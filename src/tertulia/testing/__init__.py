"""Test your agents with no model, key or network, and measure them with one."""

from tertulia.testing.evaluation.report import CaseResult, Comparison, Report
from tertulia.testing.evaluation.results_file import load_report
from tertulia.testing.evaluation.running import a_evaluate, evaluate
from tertulia.testing.evaluation.scorers import ModelJudge
from tertulia.testing.recording import Divergence, record, replay
from tertulia.testing.scripted import Call, ScriptedModel, ScriptError

__all__ = [
    "Call",
    "CaseResult",
    "Comparison",
    "Divergence",
    "ModelJudge",
    "Report",
    "ScriptError",
    "ScriptedModel",
    "a_evaluate",
    "evaluate",
    "load_report",
    "record",
    "replay",
]

"""The stock evaluators."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tertulia.tuning import eval_function_completions, eval_math_responses
from tertulia.tuning.math_utils import get_answer, is_equiv, is_equiv_chain_of_thought

DEFINITION = 'import math\n\ndef root(x):\n    """The square root."""\n'
TEST = "def check(candidate):\n    assert candidate(9) == 3\n    assert candidate(4) == 2"
RIGHT, WRONG = "    return math.sqrt(x)", "    return x / 3"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"First \boxed{1}, then $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"So $\boxed 7$", "7"),
        (r"It is 5, so \boxed{12", None),
        ("3 + 4 = 7.", "7"),
        ("It costs $1,250.50 in all.", "1,250.50"),
        ("We take 9 away.\n#### -3", "-3"),
        ("The rest is 10-4", "4"),
        (r"That makes \frac{3}{4}.", r"\frac{3}{4}"),
        ("x + 1", "x + 1"),
        ("I do not know.", None),
        (0, "0"),
    ],
)
def test_answers_are_found(text, answer):
    assert get_answer(text) == answer


@pytest.mark.parametrize(
    "same",
    [
        ("0.5", ".5", "1/2", r"\frac12", r"\dfrac{1}{2}", r"$\frac{2}{4}$", "x = 0.50"),
        ("1000", "1,000", r"1,\!000", "1{,}000", r"\$1000", r"1000 \text{ cm}^2", "**1000**", "1000."),
        ("-1.5", r"-\frac{3}{2}", r"\frac{-3}{2}", r"-1\frac{1}{2}", "-1 1/2"),
        (r"\left( 2\sqrt3, x^2 \right)", r"(2\sqrt{3},x^{2})"),
        ("90", r"90^\circ", r"90^{\circ}"),
    ],
)
def test_spellings_of_one_answer_are_equal(same):
    assert [other for other in same if not is_equiv(same[0], other)] == []


@pytest.mark.parametrize(
    "pair",
    [("1,2", "12"), ("1 2", "12"), ("2", "-2"), ("1/0", "2/0"), ("2**3", "23"), ("-1+1/2", "-1.5"), (None, None)],
)
def test_different_answers_differ(pair):
    assert not is_equiv(*pair)


@given(st.fractions(), st.text(r"\{}boxedfrac12/.,-$ "))
def test_a_boxed_fraction_is_found_after_any_text(number, noise):
    eval_math_responses([noise])
    assert is_equiv_chain_of_thought(rf"{noise} \boxed{{\frac{{{number.numerator}}}{{{number.denominator}}}}}", number)


def test_votes_are_counted():
    result = eval_math_responses([r"\boxed{3}", "It is 4.", "No idea.", "4.0"], r"Thus \boxed{3}.", problem="unused")
    expected = {"success": True, "success_vote": 0, "voted_answer": "It is 4.", "votes": 2}
    assert result == expected | {"expected_success": pytest.approx(1 - 0.75**4)}


@pytest.mark.parametrize(
    ("response", "passes"),
    [
        (RIGHT, True),
        (f"Here it is:\n```python\ndef root(x):\n{RIGHT}\n```\nEnjoy!", True),
        (f"```python\n{RIGHT}\n```", True),
        (f"def root(x):\n{RIGHT}\n\nif __name__ == '__main__':\n    root(float(input()))", True),
        (WRONG, False),
        ("    raise SystemExit(0)", False),
        ("    import os; os._exit(0)", False),
        ("not code at all", False),
    ],
)
def test_code_is_run_against_its_test(response, passes):
    result = eval_function_completions([response], DEFINITION, TEST, "root", timeout=30)
    assert result == {"success": passes, "expected_success": passes}


def test_code_is_confined_and_timed_out():
    outside = Path("escaped").absolute()
    escape = f"    open({str(outside)!r}, 'w')\n{RIGHT}"
    assert not eval_function_completions([escape], DEFINITION, TEST, "root", timeout=30, use_docker=False)["success"]
    assert not eval_function_completions(["    while True: pass"], DEFINITION, TEST, "root", timeout=1)["success"]
    assert not list(Path().iterdir())


def test_assertions_pick_the_response_that_is_tested():
    def written(definition):
        return "assert root(9) == 3", 0.02

    result = eval_function_completions(["    return 0", WRONG, RIGHT], DEFINITION, TEST, "root", written, timeout=30)
    picked = {"index_selected": 1, "succeed_assertions": True, "gen_cost": 0.02, "assertions": "assert root(9) == 3"}
    assert result == picked | {"success": False}

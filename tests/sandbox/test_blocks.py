import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tertulia.sandbox import CodeBlock, MarkdownCodeExtractor
from tertulia.sandbox.blocks import (
    CODE_BLOCK_PATTERN,
    extract_code,
    filename_of,
    has_open_fence,
    infer_lang,
    runnable_blocks,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("```python\nprint(1)\n```", [("python", "print(1)")]),
        ("``` python \r\nx = 1\r\ny = 2\r\n  ```TERMINATE", [("python", "x = 1\ny = 2")]),
        ("Try this: ```sh\nls\n``` then ```sh\npwd\n```", [("sh", "ls"), ("sh", "pwd")]),
        ("1. Run:\n   ```python\n   if x:\n       y()\n   ```", [("python", "if x:\n    y()")]),
        ('```python title="a.py"\nx = 1\n```', [("python", "x = 1")]),
        ("````markdown\n```python\nx = 1\n```\n````", []),
        ("```json\n{}\n```\n```Output\n3\n```\n```python3\nx = 1\n```", [("python3", "x = 1")]),
        ("```\nprint(1)\n```\n```\npip install x\n```", [("python", "print(1)"), ("sh", "pip install x")]),
        ("```\nsome plain words\n```\n```\n55\n```\n```\nTotal: 55\n```\n```\n{'a': 1}\n```", []),
        ("```c++\nint x;\n```", [("c++", "int x;")]),
        ("Use ```print(1)```\nor `x`.\n```sh\nls\n```", [("sh", "ls")]),
        ("A fence is ``` and a tag.\n```sh\nls\n```", [("sh", "ls")]),
        ("```python\n```\n```python\nnever closed", []),
        (
            "```py\ns = '''\n```sh\nls\n```\n'''\n```\n```sh\npwd\n```",
            [("py", "s = '''\n```sh\nls\n```\n'''"), ("sh", "pwd")],
        ),
        ("```py\ns = '''open\n```\nOr:\n```py\nt = '''x'''\n```", [("py", "s = '''open"), ("py", "t = '''x'''")]),
        ("```py\nx = 1  # '''\n```\n```py\ny = 2  # '''\n```", [("py", "x = 1  # '''"), ("py", "y = 2  # '''")]),
        ("```sh\ncat > a <<'EOF'\n```\nEOF\n```", [("sh", "cat > a <<'EOF'\n```\nEOF")]),
        ("```sh\necho $((a << b))\n```\n```sh\nls\n```", [("sh", "echo $((a << b))"), ("sh", "ls")]),
        ("```md\n# filename: a.md\n```sh\nls\n```\nend\n```", [("md", "# filename: a.md\n```sh\nls\n```\nend")]),
        ("```markdown\nTo wipe it:\n```sh\nls\n```\nor\n```sh\nrm a\n```\n```", []),
        (
            "```yaml\n# a.yaml\nx: 1\n```\n```\n# filename: needs.txt\nrich\n```",
            [("text", "# filename: needs.txt\nrich")],
        ),
    ],
)
def test_runnable_blocks(text, expected):
    assert [(block.language, block.code) for block in runnable_blocks(text)] == expected


def test_extraction_keeps_the_classic_shapes():
    assert extract_code("no code") == [("unknown", "no code")]
    assert extract_code("```\nwords here\n```\n```json\n{}\n```") == [("", "words here"), ("json", "{}")]
    assert extract_code("Run `ls`.\n```sh\npwd\n```", detect_single_line_code=True) == [("", "ls"), ("sh", "pwd")]
    assert extract_code("<py>1</py>", pattern=r"<(\w+)>(.*?)</") == [("py", "1")]
    extractor = MarkdownCodeExtractor()
    assert extractor.extract_code_blocks(None) == []
    parts = [{"type": "text", "text": "```sh\nls\n```"}]
    assert extractor.extract_code_blocks(parts) == [CodeBlock(code="ls", language="sh")]


def test_languages_and_file_names():
    codes = ["pip install x", "python3 a.py", "pipeline = 1", "python = 1", "not code at all", "(" * 9999, "\0"]
    assert list(map(infer_lang, codes)) == ["sh", "sh", "python", "python", "unknown", "unknown", "unknown"]
    for line in ("# filename: a.py", "#Filename:a.py\r", "// a.py", "/* filename: a.py */", "<!-- a.py -->"):
        assert filename_of(f"{line}\nrest") == "a.py"
    for line in ("# compute the total", "# read input/output data", "#!/bin/run.sh", "x = 1\n# filename: a.py", ""):
        assert filename_of(line) is None


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["python", "sh", ""]), st.text("ab #\n", min_size=1)), min_size=1))
def test_blocks_come_back_as_written_and_as_the_pattern_finds_them(blocks):
    text = "\nSome prose.\n".join(f"```{tag}\n{code}\n```" for tag, code in blocks)
    assert extract_code(text) == blocks == re.findall(CODE_BLOCK_PATTERN, text, re.DOTALL)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["```", "```sh", "it's", "# '", '"', "\\\\", "x"])), st.sampled_from(["'''", '"""']))
def test_any_text_in_a_python_string_stays_in_its_block(lines, quote):
    code = "\n".join([f"text = {quote}", *lines, quote, "print(text)"])
    assert runnable_blocks(f"```python\n{code}\n```\nDone.") == [CodeBlock(code, "python")]
    assert not has_open_fence(f"```python\n{code}\n```") and has_open_fence("```sh\nls\n```\n```python\nx")


def test_many_unclosed_strings_take_linear_time():
    assert len(runnable_blocks("```sh\ncat <<EOF\n```\n" * 30_000)) == 30_000


@pytest.mark.parametrize("piece", ["x ```a\n", "`", "``` ", " ", "\n"])
def test_huge_text_with_no_closed_block_is_passed_over(piece):
    assert runnable_blocks("```" + piece * 300_000) == []


def test_building_a_config_loads_no_machinery():
    code = (
        "import sys, tertulia.sandbox.scripts as c; c.check_config({'use_docker': True});"
        "assert not {'psutil', 'tertulia.sandbox.runner'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

"""How a model differs from others, read from its files."""

import re
from dataclasses import dataclass
from pathlib import Path

from tertulia.models.local.weights import chat_template, read_json

# The tags that Qwen and many other open models are trained to put around a call.
OPEN, CLOSE = "<tool_call>", "</tool_call>"
END_OF_TEXT = {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"}


@dataclass
class Traits:
    small: bool
    """Under about a billion parameters."""
    half_precision: bool
    """Halves the memory of a large model. Full precision reads prompts faster."""
    knows_tools: bool
    always_thinks: bool
    """The template opens every reply with <think>, and has no switch for that."""
    tokens: set[str]
    """What the tokenizer adds to ordinary text."""
    control: re.Pattern[str]
    """Matches those of them that only the chat template may write."""


def read(folder: Path) -> Traits:
    added = read_json(folder / "tokenizer.json").get("added_tokens", [])
    control = {token["content"] for token in added if token.get("special")} - {OPEN, CLOSE}
    template = chat_template(folder)
    opening = template.rpartition("add_generation_prompt")[2]
    small = sum(part.stat().st_size for part in folder.glob("model*.safetensors")) < 2e9
    overflows = "gemma" in read_json(folder / "config.json").get("model_type", "")  # Its values exceed float16.
    return Traits(
        small=small,
        half_precision=not (small or overflows),
        knows_tools="tools" in template,
        always_thinks="<think>" in opening and "</think>" not in opening,
        tokens={token["content"] for token in added},
        control=re.compile("|".join(map(re.escape, control)) or "(?!)"),
    )

"""A model's `tokenizer.json` and chat template, written as GGUF metadata."""

import json
import logging
import re
from pathlib import Path

import gguf

from tertulia import events
from tertulia.messages import Json
from tertulia.models.local.folders import read_json

# llama.cpp knows the rules that split text into words by name. Each is told by a mark in the hub's description of it.
_PRE_TOKENIZERS = {
    r"|\\p{N}{1,3}|": "llama-bpe",
    r"\\p{L}+|\\p{N}|": "qwen2",
    '{"type": "Digits", "individual_digits": true}, {"type": "ByteLevel"': "smollm",
}

logging.getLogger("gguf").addHandler(logging.NullHandler())  # It warns of settings that a chat never uses.


def add(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    """Add the tokenizer in `folder`, padded to `size` tokens: one for each row of the model's embeddings."""
    tokenizer = read_json(folder / "tokenizer.json")
    in_bytes = not tokenizer["model"].get("byte_fallback")  # as GPT-2 spells text; the other kind is SentencePiece
    tokens = [f"[PAD{number}]" for number in range(size)]
    kinds = [gguf.TokenType.UNUSED] * size
    for text, number in tokenizer["model"]["vocab"].items():
        is_byte = not in_bytes and re.fullmatch(r"<0x[0-9A-F]{2}>", text)
        tokens[number], kinds[number] = text, gguf.TokenType.BYTE if is_byte else gguf.TokenType.NORMAL
    for added in tokenizer.get("added_tokens", []):
        if added["id"] < size:
            tokens[added["id"]] = added["content"]
            kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED

    writer.add_tokenizer_model("gpt2" if in_bytes else "llama")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    if in_bytes:
        writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))
    else:
        writer.add_token_scores(_scores(tokens, tokenizer["model"]["merges"]))
    special = gguf.SpecialVocab(folder, load_merges=in_bytes, n_vocab=size)
    special.add_to_gguf(writer, quiet=True)


def _pre_tokenizer(tokenizer: Json) -> str:
    rules = tokenizer.get("pre_tokenizer") or {}
    for mark, name in _PRE_TOKENIZERS.items():
        if mark in json.dumps(rules):
            return name
    if rules.get("type") != "ByteLevel":
        advice = "so it may answer less well than a GGUF file of it would"
        events.emit(events.Notice(f"This model splits text into words by rules that Tertulia does not know, {advice}."))
    return "gpt-2"


def _scores(tokens: list[str], merges: list[str | list[str]]) -> list[float]:
    """SentencePiece first makes the token with the highest score, which the hub lists as the earliest merge."""
    ranks: dict[str, int] = {}
    for rank, pair in enumerate(merges):
        ranks.setdefault("".join(pair).replace(" ", ""), rank)
    return [-float(ranks.get(token, len(merges))) for token in tokens]

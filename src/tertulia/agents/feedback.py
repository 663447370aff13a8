"""What an assistant is told after each kind of reply, and whether a reply has answered.

The tests here read English, as our own wording does. Where they cannot tell, the chat goes on as it would without them.
"""

import re

from tertulia.events import StopReason
from tertulia.messages import TERMINATE, Json, Message, calls_in, origin_of, text_of
from tertulia.sandbox.blocks import runnable_blocks

NOT_FENCED = "Nothing ran, because your code was not in a code block. Send it again between ```python and ```."
NOT_RUN_AGAIN = "Not run: this same program has just timed out. Change it so that it ends sooner."
_GO_ON = f"If part of the task is still open, go on with it. If not, reply only {TERMINATE}."
_SUCCEEDED = f"If this output completes the task, give the answer in words, with no code, and end with {TERMINATE}."
_NO_OUTPUT = "It printed nothing. If you need a result, send the whole program again, with print() around that result."
_FAILED = "Write a new program that avoids this error."
_FAILED_AGAIN = "It failed in the same way before. Write a different program that takes another approach."
_TIMED_OUT = "It ran out of time. Write a new program that uses a faster method, and that waits for no input."
_START_AGAIN = "An earlier program failed with this output:\n{output}\nWrite a different one."
_WITH_KEPT_VARIABLES = {
    _NO_OUTPUT: "It printed nothing. Variables are kept, so if you need a result, send code that prints it.",
    _FAILED: "Write new code that avoids this error. Variables are kept, so leave out what has already run.",
}
_CALLED_AGAIN = (
    "That call has now given the same result twice. Unless you are waiting for it to change, do not repeat it: "
    "answer in words if you can, or else use another tool."
)
_SHORT_TASK = 400  # characters; a longer one costs too much to say again
_SHORT_PROGRAM = 1500  # a longer one is worth mending, however often it fails

_CODE_RESULT = re.compile(r"exitcode: (?P<status>-?\d+) \(execution \w+\)\nCode output: (?P<output>.*)", re.DOTALL)
_PROGRAM_FILE = re.compile(r'^  File "[^"\n]*tmp_code_\w+\.py"', re.MULTILINE)
_PROGRAM_FRAME = re.compile(r'^Traceback \(most.*\n|^  File "<program>".*\n(?:    .*\n)*', re.MULTILINE)
_BARE_CODE = re.compile(r"^(?:# filename: \S+|[ \t]*print\(.*\))[ \t]*$", re.MULTILINE)
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_MORE_TO_COME = re.compile(
    r"\b(?:next|then|first|step|still|let me(?! know)|let['’]s)\b"
    r"|\b(?:i|we)(?:['’]ll| will| need| am going| must| should)\b|[:：]\Z|\.\.\.\Z",
    re.IGNORECASE,
)
_SIGN_OFF = re.compile(  # a whole sentence
    r"(?:(?:yes|no|ok|okay|sure), )?(?:"
    r"(?:the |my |your )?(?:task|work|job|that|it|this|everything|all|we|i)\b[a-z'’ ]{0,20}"
    r"\b(?:finished|completed?|done|solved|answered)(?: now| successfully| the task)?"
    r"|done|finished|ok|okay|understood|thanks|thank you|goodbye|bye|you(?:['’]re| are) welcome"
    r"|(?:please )?(?:let me know|feel free|if you (?:have|need) any).*|(?:is there )?anything else.*"
    r"|(?:i['’]m )?glad (?:to|i could) help|(?:there is )?nothing (?:more|else|further)[a-z ]{0,20}"
    r"|if (?:(?:any )?part of )?the task is still open.*|if you(?:['’]d| would) like to ask.*"
    r"|i(?:['’]ll| will) (?:continue|go on) with (?:it|the task)"
    r")[.!]*",
    re.IGNORECASE,
)


def with_advice(messages: list[Json], keeps_variables: bool) -> list[Json]:
    """The history as a default assistant reads it: each code result and each silence says what to do next.

    The stored messages stay as classic programs expect them. A message is always read the same way, so caches hit,
    until the model is stuck on a short program. Its last two tries are then left out, as it would only copy them.
    """
    advised: list[Json] = []
    last_failure, task = None, ""
    for index, message in enumerate(messages):
        if origin_of(message).source in ("opening", "person"):
            task = "" if index else text_of(message)  # a later request may make no sense by itself
        if not keeps_variables and (fresh_start := _fresh_start(advised, messages, index)):
            advised[-3:] = [_reworded(message, fresh_start)]
            last_failure = None
        elif result := _code_result(message):
            failure = _failure_in(message)
            advice = _advice(result, failure == last_failure)
            advice = _WITH_KEPT_VARIABLES.get(advice, advice) if keeps_variables else advice
            reminder = f" The task: {task}" if failure is not None and 0 < len(task) <= _SHORT_TASK else ""
            advised.append(_reworded(message, f"{_with_short_paths(result[0]).rstrip()}\n\n{advice}{reminder}"))
            last_failure = failure
        elif index and _is_silence(message) and message.get("role") == "user":
            advised.append(_reworded(message, _GO_ON))
        else:
            advised.append(message)
        if _is_same_result_again(messages, index):
            advised.append({"role": "user", "content": _CALLED_AGAIN})
    return advised


def _reworded(message: Json, content: str) -> Json:
    return Message.of({**message, "content": content}, origin_of(message))


def _fresh_start(advised: list[Json], messages: list[Json], index: int) -> str | None:
    """What to read instead of two short tries that failed in the same way. None if this ends no such pair."""
    if len(advised) < 4 or origin_of(messages[index]).source != "code":
        return None
    first_try, first_result, second_try, second_result = messages[index - 3 : index + 1]
    is_still_shown = advised[-3] is first_try
    if not (is_still_shown and _is_own_short_reply(first_try) and _is_own_short_reply(second_try)):
        return None
    failure = _failure_in(first_result)
    if failure is not None and (failure == _failure_in(second_result) or text_of(second_result) == NOT_RUN_AGAIN):
        return _START_AGAIN.format(output=failure)
    return None


def _is_own_short_reply(message: Json) -> bool:
    return message.get("role") == "assistant" and not calls_in(message) and len(text_of(message)) <= _SHORT_PROGRAM


def _failure_in(message: Json) -> str | None:
    """A failed program's output, less the lines of a traceback that quote the program. None if nothing failed."""
    result = _code_result(message)
    if not result or result["status"] == "0":
        return None
    return _PROGRAM_FRAME.sub("", _with_short_paths(result["output"])).strip()


def _with_short_paths(output: str) -> str:
    """A program's temporary path takes some fifty tokens, and says nothing."""
    return _PROGRAM_FILE.sub('  File "<program>"', output)


def _is_same_result_again(messages: list[Json], index: int) -> bool:
    if index < 3 or "tool_responses" not in messages[index]:
        return False
    first_call, first_result, call, result = messages[index - 3 : index + 1]
    return result.get("content") == first_result.get("content") and calls_in(call) == calls_in(first_call)


def _advice(result: re.Match[str], failed_so_before: bool) -> str:
    if result["status"] == "0":
        return _SUCCEEDED if result["output"].strip() else _NO_OUTPUT
    if _has_timed_out(result):
        return _TIMED_OUT
    return _FAILED_AGAIN if failed_so_before else _FAILED


def repeats_timed_out_code(messages: list[Json]) -> bool:
    """Whether a model answers a time-out with the very program that caused it."""
    if len(messages) < 3 or origin_of(messages[-1]).source != "model":
        return False
    result = _code_result(messages[-2])
    if not (result and _has_timed_out(result)) and text_of(messages[-2]) != NOT_RUN_AGAIN:
        return False
    blocks = runnable_blocks(text_of(messages[-1]))
    return bool(blocks) and blocks == runnable_blocks(text_of(messages[-3]))


def has_unfenced_code(messages: list[Json]) -> bool:
    """Whether a model has just written a program outside a code block, and has not just been told so."""
    if not messages or origin_of(messages[-1]).source != "model":
        return False
    text = text_of(messages[-1])
    was_told = len(messages) > 1 and text_of(messages[-2]) == NOT_FENCED
    return not was_told and "```" not in text and _BARE_CODE.search(text) is not None


def ending(messages: list[Json]) -> StopReason | None:
    """Why the chat should end on a model's last reply, which lacks TERMINATE. None if it should go on."""
    if len(messages) < 3 or origin_of(messages[-1]).source != "model" or origin_of(messages[-1]).cut_off:
        return None
    if _is_silence(messages[-2]) and text_of(messages[-1]) == text_of(messages[-3]):
        return "stalled"
    reply = text_of(messages[-1]).strip()
    is_signing_off = reply and is_sign_off(messages, len(messages) - 1) and not _MORE_TO_COME.search(reply)
    return "terminated" if is_signing_off or _reports_result(messages) else None


def _reports_result(messages: list[Json]) -> bool:
    """Whether the last message passes on what a program or a tool has just given, and announces no more work."""
    if not (result := result_in(messages[-2])):
        return False
    reply = text_of(messages[-1]).strip()
    if _MORE_TO_COME.search(reply):
        return False
    quotes_it = re.search(rf"(?<!\w){re.escape(_last_line(result)[:200])}(?!\w)", reply, re.IGNORECASE)
    return bool(quotes_it) or not _numbers(result).isdisjoint(_numbers(reply))


def result_in(message: Json) -> str:
    """What a program printed or a tool returned. Nothing for a failure, or for any other message."""
    if result := _code_result(message):
        return result["output"].strip() if result["status"] == "0" else ""
    text = text_of(message).strip()
    return text if origin_of(message).source == "tool" and not text.startswith("Error") else ""


def is_sign_off(messages: list[Json], index: int) -> bool:
    """Whether this message only answers a silence with a phrase such as "The task is finished."."""
    message = messages[index]
    if index < 2 or not _is_silence(messages[index - 1]) or origin_of(message).source != "model":
        return False
    text = text_of(message).replace(TERMINATE, "").strip(" \n*_`\"'.:")
    sentences = re.split(r"(?<=[.!?])\s+", text)
    has_substance = bool(calls_in(message)) or re.search(r"[\d:`]", text) is not None
    return not has_substance and all(not sentence or _SIGN_OFF.fullmatch(sentence) for sentence in sentences)


def _is_silence(message: Json) -> bool:
    """Whether this is the empty reply of a proxy that had nothing to do."""
    return message.get("content") == "" and not calls_in(message) and origin_of(message).source == "program"


def _code_result(message: Json) -> re.Match[str] | None:
    content = message.get("content")
    return _CODE_RESULT.match(content) if isinstance(content, str) and origin_of(message).source == "code" else None


def _has_timed_out(result: re.Match[str]) -> bool:
    return result["status"] != "0" and _last_line(result["output"]) == "Timeout"


def _last_line(text: str) -> str:
    return text.rstrip().rpartition("\n")[2].strip()


def _numbers(text: str) -> set[str]:
    """As text, so that long ones keep every digit. 1,200.0 and 1200 are the same."""
    return {re.sub(r"\.0*\Z", "", number) for number in _NUMBER.findall(text.replace(",", ""))}

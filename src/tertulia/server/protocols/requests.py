"""What a client of another protocol sends, as a message for the runtime."""

import base64
import binascii
import hashlib
import io
import mimetypes
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import TypeVar

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from tertulia.messages import Json
from tertulia.runtime.engine import is_a_bare_reply
from tertulia.runtime.service import Service
from tertulia.store.exchanges import Exchange
from tertulia.store.inbox import Accepted, Incoming
from tertulia.store.refusals import Invalid, TooLarge

Body = TypeVar("Body", bound=BaseModel)
NO_LINKS = "A file must be sent inside the request, in base64. This server fetches no address."
_ONLY_FILES = "Here is a file."


async def read_body(request: Request, shape: type[Body]) -> Body:
    """Read in the route, and so after sign-in: with files inside, these bodies may be large."""
    try:
        return shape.model_validate_json(await request.body())
    except ValidationError as error:
        raise RequestValidationError(error.errors(include_input=False)) from None


@dataclass
class ClientMessage:
    role: str
    text: str
    files: dict[str, bytes] = field(default_factory=dict)

    def add_file(self, content: bytes, media_type: str | None, name: str | None = None) -> None:
        """A file with no name is named after its content, so that it has the same one whenever it is sent."""
        extension = mimetypes.guess_extension(media_type or "") or ""
        given = PurePosixPath((name or "").replace("\\", "/")).name
        self.files[given or f"file-{hashlib.sha256(content).hexdigest()[:8]}{extension}"] = content

    def add_encoded_file(self, encoded: str, media_type: str | None = None, name: str | None = None) -> None:
        """`encoded` is base64, or a data URI."""
        if encoded.startswith("data:"):
            header, _, encoded = encoded.partition(",")
            media_type = header.removeprefix("data:").partition(";")[0]
        elif "://" in encoded[:20]:
            raise Invalid(NO_LINKS)
        try:
            self.add_file(base64.b64decode("".join(encoded.split()), validate=True), media_type, name)
        except (binascii.Error, ValueError):
            raise Invalid(f"{name or 'A file'} is not valid base64.") from None


async def send(
    service: Service,
    caller: Json,
    owner: str,
    messages: Iterable[ClientMessage],
    conversation: str | None,
    retry_key: str | None,
    reply_to: int | None = None,
) -> Accepted:
    """Take the last of a client's messages as a turn. `conversation` is the client's name for it, if it has one."""
    *earlier, last = _with_instructions(messages)
    if sum(len(said["content"]) for said in (*earlier, last)) > service.limits.body_bytes:
        raise TooLarge(f"A request may hold at most {service.limits.body_bytes:,} characters of text.")
    earlier_files = {name: io.BytesIO(data) for said in earlier for name, data in said.pop("files").items()}
    files = {name: io.BytesIO(data) for name, data in last["files"].items()}
    message = Incoming(last["content"], caller, reply_to, retry_key, last["as_sent"])
    return await service.send_exchange(owner, Exchange(earlier, conversation), message, files, earlier_files)


def _with_instructions(messages: Iterable[ClientMessage]) -> list[Json]:
    """User and assistant turns. A system message has only a user's authority, so it joins their next one.

    It stays out of `as_sent`, by which an exchange is recognised, because clients put the time of day in it.
    """
    exchange: list[Json] = []
    instructions: list[str] = []
    for message in messages:
        content = message.text
        if message.role in ("system", "developer"):
            instructions.append(content)
            continue
        if message.role == "user":
            words = content or (_ONLY_FILES if message.files else "")
            content = words if is_a_bare_reply(words) else "\n\n".join([*instructions, words])
            instructions = []
        elif message.role != "assistant" or not content:
            continue
        elif exchange and exchange[-1]["role"] == "assistant":  # the steps of one turn
            content = f"{exchange.pop()['content']}\n\n{content}"
        as_sent = "\n".join([message.text, *message.files]) if message.role == "user" else content
        exchange.append({"role": message.role, "content": content, "as_sent": as_sent, "files": message.files})
    if not exchange or exchange[-1]["role"] != "user":
        raise Invalid("The last message must be the user's.")
    return exchange

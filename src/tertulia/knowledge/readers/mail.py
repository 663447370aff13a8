"""E-mail: a message's headers and body, and the documents that are attached to it."""

import os
import re
from collections.abc import Callable, Iterator
from email import message_from_bytes, policy
from typing import Any

from tertulia.knowledge.readers.markup import markdown
from tertulia.knowledge.readers.parts import Part, Unreadable, decoded

_Reader = Callable[[bytes, str, str | None], list[Part]]


def read_message(data: bytes, read_file: _Reader) -> list[Part]:
    message = message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=policy.default)
    if not message.keys():
        raise Unreadable("has no e-mail headers")
    return list(_parts(message, read_file))


def read_mailbox(data: bytes, read_file: _Reader) -> list[Part]:
    messages = filter(bytes.strip, re.split(rb"(?m)^From \S+ .*\d:\d\d.*\n", data))
    return [
        part
        for number, message in enumerate(messages, 1)
        for part in _labelled(f"message {number}", read_message, message, read_file)
    ]


def _parts(message: Any, read_file: _Reader) -> Iterator[Part]:
    lines = [f"# {' '.join(message['Subject'].split())}"] if message["Subject"] else []
    lines += [f"{name}: {message[name]}" for name in ("From", "To", "Cc", "Date") if message[name]]
    body = message.get_body(("html", "plain"))  # only HTML keeps a table's columns
    yield Part("\n".join([*lines, "", "" if body is None else _text(body)]), "converted")
    for attachment in _others(message, body):
        name = attachment.get_filename() or ""
        label = f'attachment "{name}"' if name else "attachment"
        yield from _labelled(label, _attachment, attachment, read_file)


def _others(message: Any, body: Any) -> Iterator[Any]:
    """All but the body and its alternatives, however deep a signature or inline pictures have put them."""
    for part in message.iter_parts():
        if part.get_content_maintype() == "multipart":
            yield from _others(part, body)
        elif part is not body and (part.get_filename() or message.get_content_subtype() != "alternative"):
            yield part


def _attachment(attachment: Any, read_file: _Reader) -> list[Part]:
    if attachment.get_content_type() == "message/rfc822":
        return list(_parts(attachment.get_content(), read_file))
    if not attachment.get_filename():
        return [Part(_text(attachment), "converted")] if attachment.get_content_maintype() == "text" else []
    extension = os.path.splitext(attachment.get_filename())[1][1:].lower()
    return read_file(attachment.get_payload(decode=True), extension, _charset(attachment))


def _text(part: Any) -> str:
    text = decoded(part.get_payload(decode=True), _charset(part))
    return markdown(text) if part.get_content_subtype() == "html" else text


def _charset(part: Any) -> str | None:
    """Mail programs declare a narrower charset than they use."""
    declared: str | None = part.get_content_charset()
    return {"us-ascii": "utf-8", "gb2312": "gb18030", "ks_c_5601-1987": "cp949"}.get(declared or "", declared)


def _labelled(label: str, read: Callable[..., list[Part]], *arguments: Any) -> list[Part]:
    """One message or attachment that cannot be read does not cost the others."""
    try:
        parts = read(*arguments)
    except Unreadable as error:
        return [Part(str(error), "unreadable", label)]
    except LookupError as error:  # of a charset
        return [Part(f"cannot be read ({error})", "unreadable", label)]
    return [part._replace(label=", ".join(filter(None, (label, part.label)))) for part in parts]

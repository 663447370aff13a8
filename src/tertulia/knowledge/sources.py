"""Which files and URLs `docs` stands for, and their bytes."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from tertulia import secrets
from tertulia.knowledge.readers import MOST_BYTES, SAVE_AS, TEXT_FORMATS, Part, Unreadable, read
from tertulia.sandbox.folders import SECRET, open_file

_NOT_DOCUMENTS = {"node_modules", "__pycache__", "site-packages"}
_OFFICE, _OPEN = "application/vnd.openxmlformats-officedocument", "application/vnd.oasis.opendocument"
_BY_MEDIA_TYPE = {
    "text/html": "html", "application/xhtml+xml": "html", "application/pdf": "pdf", "text/csv": "csv",
    f"{_OFFICE}.wordprocessingml.document": "docx", f"{_OFFICE}.spreadsheetml.sheet": "xlsx",
    f"{_OFFICE}.presentationml.presentation": "pptx", f"{_OPEN}.text": "odt", f"{_OPEN}.spreadsheet": "ods",
    f"{_OPEN}.presentation": "odp", "application/epub+zip": "epub", "message/rfc822": "eml",
}  # fmt: skip
_TOO_BIG = f"is larger than {MOST_BYTES // 10**6} MB: split it"
OTHER_TYPE = "is not of a type that is read"


class SourceUnreachable(Unreadable):
    """A URL that may well answer later."""


class Source(NamedTuple):
    name: str  # as it is cited
    location: str
    stamp: str = ""  # changes when the file does; a URL's is known only once it is fetched
    problem: str = ""
    work_folder: Path | None = None  # of an attachment, which code may have replaced with a link


def is_url(location: object) -> bool:
    """Whether `location` is an HTTP or HTTPS address."""
    return str(location).lower().startswith(("http://", "https://"))


def locations(docs: object) -> list[str]:
    """URLs as they are and paths made absolute, so that a later change of folder does no harm."""
    given = [docs] if isinstance(docs, str | os.PathLike) else docs
    if not isinstance(given, Collection) or not all(isinstance(one, str | os.PathLike) and one for one in given):
        raise TypeError(f"Documents are given as a path, a URL or a list of them, not {docs!r}.")
    return sorted({str(one) if is_url(one) else os.path.abspath(os.path.expanduser(one)) for one in given})


def extension_of(name: str) -> str:
    return os.path.splitext(name)[1][1:].lower()


def is_document(name: str) -> bool:
    extension = extension_of(name)
    return not extension or extension in TEXT_FORMATS or extension in SAVE_AS


def extensions(types: Iterable[str]) -> list[str]:
    return sorted(one.lower().lstrip("*.") for one in ([types] if isinstance(types, str) else types))


def find(docs: Sequence[str], types: Collection[str] | None = None, recursive: bool = True) -> dict[str, Source]:
    """Files are named from their folder on, so citations show nothing of the rest of the machine."""
    found = [Source(_url_name(url), url) for url in docs if is_url(url)]
    if roots := [root for root in docs if not is_url(root)]:
        base = os.path.join(os.path.commonpath([os.path.dirname(root) for root in roots]), "")
        hidden = tuple(os.path.join(path, "") for path in secrets.hidden_paths())
        for root in roots:
            real_root = os.path.realpath(root)
            for path, real, problem in _files(root, real_root, types, recursive):
                if _holds_keys(path, real, hidden):
                    problem = "may hold keys, so it is never indexed"
                name = os.fsencode(path.removeprefix(base)).decode(errors="replace")
                found.append(Source(name, path, problem=problem) if problem else _stamped(name, path))
    return {source.name: source for source in found}


def attached(files: Mapping[str, Path]) -> dict[str, Source]:
    """The documents among a conversation's attachments, each of which lies in the work folder under its name."""
    return {
        name: _stamped(name, str(path))._replace(work_folder=path.parents[name.count("/")])
        for name, path in files.items()
        if is_document(name)
    }


def _url_name(url: str) -> str:
    """A password or a query may be a key, so a digest stands in for them."""
    public = secrets.public_url(url)
    return url if public == url else f"{public}#{hashlib.sha256(url.encode()).hexdigest()[:6]}"


def _files(root: str, real_root: str, types: Collection[str] | None, recursive: bool) -> Iterator[tuple[str, str, str]]:
    """Each file's path, its path without links, and any reason to leave it out."""
    if not os.path.isdir(root) or SECRET.fullmatch(os.path.basename(real_root)):
        yield root, real_root, ""
        return
    folders = [(root, real_root)]
    for folder, real_folder in folders:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            yield folder, real_folder, f"cannot be listed ({error.strerror})"
            continue
        for entry in entries:
            if entry.name.startswith((".", "~$")) or entry.name in _NOT_DOCUMENTS:
                continue
            is_link, extension = entry.is_symlink(), extension_of(entry.name)
            real = os.path.realpath(entry.path) if is_link else os.path.join(real_folder, entry.name)
            if is_link and not Path(real).is_relative_to(real_root):
                yield entry.path, real, "is a link that leads out of the folder: list it by name to have it read"
            elif os.path.isdir(real) if is_link else entry.is_dir():
                folders += [(entry.path, real)] if recursive and not is_link else []
            elif types is None:
                yield entry.path, real, "" if is_document(entry.name) else OTHER_TYPE
            elif extension in types:
                yield entry.path, real, ""


def _holds_keys(path: str, real: str, hidden: tuple[str, ...]) -> bool:
    names = [os.path.basename(path), *real.split(os.sep)[-2:]]  # its folder's too, as in .aws/config
    return f"{real}{os.sep}".startswith(hidden) or any(map(SECRET.fullmatch, names))


def _stamped(name: str, path: str) -> Source:
    try:
        about = os.stat(path)
    except OSError as error:
        return Source(name, path, problem=f"cannot be opened ({error.strerror})")
    problem = "is not an ordinary file" if not stat.S_ISREG(about.st_mode) else ""
    problem = _TOO_BIG if about.st_size > MOST_BYTES else problem
    return Source(name, path, f"{about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}", problem)


def load(source: Source) -> list[Part]:
    if source.problem:
        raise Unreadable(source.problem)
    if is_url(source.location):
        return _fetch(source.location)
    try:
        with open_file(source.work_folder, source.name) if source.work_folder else open(source.location, "rb") as file:
            return read(file.read(), extension_of(source.location))
    except OSError as error:
        raise Unreadable(f"cannot be opened ({error.strerror})") from error


def _fetch(url: str) -> list[Part]:
    import httpx2

    data = bytearray()
    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=30) as response:
            if not response.is_success:
                is_passing = response.status_code >= 500 or response.status_code in (408, 429)
                raise (SourceUnreachable if is_passing else Unreadable)(f"answered HTTP {response.status_code}")
            for piece in response.iter_bytes():
                data += piece
                if len(data) > MOST_BYTES:
                    raise Unreadable(_TOO_BIG)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise SourceUnreachable(
            f"cannot be fetched ({type(error).__name__}: {secrets.public_url(str(error))})"
        ) from None
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    return read(
        bytes(data), _BY_MEDIA_TYPE.get(media_type) or extension_of(urlsplit(url).path), response.charset_encoding
    )

"""Reads a multipart upload into a file of the data directory."""

import re
from typing import BinaryIO

from fastapi import Request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool

from tiletune.app.api.bodies import limited_stream
from tiletune.app.errors import ApiError
from tiletune.app.limits import LIMITS

_ENVELOPE_BYTES = 1 << 16  # room for the boundaries, the parts' headers and the purpose
_MOST_PARTS = 4


class _Form:
    """Reads a form as it arrives, keeping its purpose and handing on its file's bytes.

    Starlette's parser spools to the system's temporary folder, takes a part that has no file name for text, and accepts
    a form that lacks its last boundary.
    """

    def __init__(self, boundary: bytes) -> None:
        self.filename: str | None = None
        self.purpose = bytearray()
        self.complete = False
        self._parts, self._in_file = 0, False
        self._pieces: list[bytes] = []
        self._header_name, self._header_value, self._disposition = bytearray(), bytearray(), b""
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._header_name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._header_value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_content,
                "on_part_data": self._add_content,
                "on_end": self._end,
            },
        )

    def read(self, chunk: bytes) -> list[bytes]:
        """Parses the next chunk of the form, and returns the pieces of the file that it held."""
        self._pieces = []
        self._parser.write(chunk)
        return self._pieces

    def _end_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition = bytes(self._header_value)
        self._header_name, self._header_value = bytearray(), bytearray()

    def _begin_content(self) -> None:
        options = parse_options_header(self._disposition)[1]
        name = _text(options.get(b"name", b""))
        self._parts, self._in_file, self._disposition = self._parts + 1, name == "file", b""
        if self._parts > _MOST_PARTS:
            raise _malformed("it has too many parts")
        if name == "purpose":
            self.purpose.clear()
        elif name != "file":
            raise _malformed(f"it has a part named {name[:60]!r}" if name else "it has a part with no name")
        elif self.filename is not None:
            raise _malformed("it has several files, which belong in one zip")
        else:
            self.filename = _plain_name(_text(options.get(b"filename", b"")))

    def _add_content(self, data: bytes, start: int, end: int) -> None:
        if self._in_file:
            self._pieces.append(data[start:end])
        elif len(self.purpose) + end - start > _ENVELOPE_BYTES:
            raise _malformed("its `purpose` is too long")
        else:
            self.purpose += data[start:end]

    def _end(self) -> None:
        self.complete = True


async def receive_upload(request: Request, target: BinaryIO) -> tuple[str, str]:
    """Writes the form's file to `target`, and returns the file's name and its purpose."""
    media_type, options = parse_options_header(request.headers.get("content-type"))
    if media_type.strip() != b"multipart/form-data":
        raise _malformed("it is not multipart/form-data")
    if b"boundary" not in options:
        raise _malformed("its Content-Type names no boundary")
    message = "An upload may be 512 MiB at most. Zip the file, or use less data."
    too_large = ApiError(413, "file_too_large", message, "file")
    try:
        form = _Form(options[b"boundary"])
        async for chunk in limited_stream(request, LIMITS.upload_bytes + _ENVELOPE_BYTES, too_large):
            if pieces := form.read(chunk):
                await run_in_threadpool(target.writelines, pieces)
    except FormParserError as error:
        raise _malformed("it is not a valid form") from error
    if not form.complete or form.filename is None:
        raise _malformed("it has no part named `file`" if form.complete else "it was cut off")
    size_bytes = target.tell()
    if size_bytes > LIMITS.upload_bytes:
        raise too_large
    if not size_bytes:
        raise ApiError(400, "empty_file", f"{form.filename} is empty. Upload a file with text in it.", "file")
    return form.filename, _text(form.purpose)[:64].strip() or "fine-tune"


def _text(raw: bytes | bytearray) -> str:
    """Decodes UTF-8, or else Latin-1, in which some clients write a file's name."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def _plain_name(name: str) -> str:
    """Returns a file's name without folders or control characters. The name is only ever shown, never opened."""
    name = re.split(r"[/\\]", name)[-1]
    name = re.sub(r"[\x00-\x1f\x7f-\x9f]", "", name)
    return name.replace("%22", '"')[-255:] or "upload"  # browsers and httpx write a quote as %22


def _malformed(cause: str) -> ApiError:
    message = f"The upload cannot be read: {cause}. Send a form with one `file`, and at most a `purpose`."
    return ApiError(400, "invalid_upload", message, "file")

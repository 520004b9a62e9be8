"""Tells what a saved folder holds, and whether it is still as it was saved. Nothing in it is ever run."""

import re
import zlib
from pathlib import Path

from tiletune.engine import checksums
from tiletune.engine.errors import ModelError
from tiletune.engine.export.options import RECORD_FILE, ExportRecord

# A download of release 0.1.0 has no record. Its README.md names its model, and the step of its weights.
_NAME = re.compile(r"^# `(ft:[^`\n]*:([0-9a-f]{24}))`$", re.M)
_STEP = re.compile(r"^\| Step of these weights \| ([0-9]{1,9}) \|$", re.M)
# Release 0.2.0 wrote a prompt's template only there.
_TEMPLATE = re.compile(r"^The job built that text from a table's columns.*\n\n((?:    .*\n)+)", re.M)
_TEXT_SUFFIXES = (".json", ".jinja", ".txt")


def read_record(folder: Path) -> ExportRecord | None:
    """Returns the record of a folder that tiletune saved, or None for any other."""
    if (path := folder / RECORD_FILE).is_file():
        try:
            return ExportRecord.model_validate_json(path.read_text(encoding="utf-8-sig"), extra="ignore")
        except ValueError:
            cause = f"{path} cannot be read: a newer tiletune wrote it, or it was changed."
            raise ModelError(f"{cause} Upgrade tiletune, or save the model again.", param="model") from None
    card = _card(folder)
    name, step = _NAME.search(card), _STEP.search(card)
    if not name or not step or "\n| Task | " in card:  # which later releases write
        return None
    return ExportRecord(job_id=f"ftjob-{name[2]}", step=int(step[1]), format="transformers", dtype="float32")


def saved_name(folder: Path) -> str | None:
    """Returns the name that a folder's card gives its model."""
    return found[1] if (found := _NAME.search(_card(folder))) else None


def template_in_card(folder: Path) -> str | None:
    found = _TEMPLATE.search(_card(folder))
    return "\n".join(line[4:] for line in found[1].splitlines()) if found else None


def check_whole(folder: Path, record: ExportRecord) -> None:
    """Refuses a folder that has lost a file, or has one that was changed. Its line ends may be Windows's."""
    for name, checksum in record.checksums.items():
        path = folder / name
        if ".." in Path(name).parts or Path(name).anchor or not path.is_file():
            cause = f"{folder} lacks its file {name[:100]}. Copy the whole folder again."
            raise ModelError(cause, param="model", code="damaged_model")
        if checksums.of_file(path) != checksum and not (
            path.suffix in _TEXT_SUFFIXES and zlib.crc32(path.read_bytes().replace(b"\r\n", b"\n")) == checksum
        ):
            raise ModelError(
                f"{path} is damaged, or was changed after it was saved. Copy or save the model again. If you meant "
                f"to change it, delete {RECORD_FILE} beside it.",
                param="model",
                code="damaged_model",
            )


def _card(folder: Path) -> str:
    path = folder / "README.md"
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""

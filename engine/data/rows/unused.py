"""Tells the user of each column or key that is not trained on: what is lost by that, and how to keep it."""

from collections.abc import Collection, Iterable

from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.names import folded, is_metadata, listed

KEEP_IN_DOCUMENT = "To keep such a column, add its text to the document."
KEEP_IN_MESSAGES = "To keep such a column, add its text to a message."
KEEP_IN_PROMPT = "To show such a column to the model, name it in data.prompt_template."
KEEP_AS_ANSWER = "This task reads one text and its answer, so check that those are the right columns."


def report_unused(
    unused: Iterable[str],
    cure: str,
    file: Where,
    findings: Findings,
    *,
    metadata_too: Collection[str] = (),
    never_metadata: Collection[str] = (),
) -> None:
    """Notes the names that are plainly metadata, and warns of all others. `cure` says how to keep an unknown one.

    `metadata_too` and `never_metadata` list the names whose neighbours change what they mean.
    """
    metadata, unknown = [], []
    for name in dict.fromkeys(unused):
        key = folded(name)
        is_author = key == "user" and cure == KEEP_IN_DOCUMENT
        is_aside = is_metadata(name) or names.is_split(name) or key in ("parallel_tool_calls", "tool_choice")
        if key in names.REJECTED:
            lost = f"these are preference pairs: the chosen reply is trained, and {name!r} never is."
            findings.warn(file, f"{lost} To learn from the contrast as well, set task to 'preference'.")
        elif names.label_names([name]):
            warn_of_label(name, file, findings)
        elif (name in metadata_too or is_aside or is_author) and name not in never_metadata:
            metadata.append(name)
        else:
            unknown.append(name)
    if metadata:
        findings.note(file, f"not trained on: {listed(metadata)}.")
    if unknown:
        findings.warn(file, f"the model learns nothing from {listed(unknown)}. {cure}")


def warn_of_label(name: str, file: Where, findings: Findings) -> None:
    """Warns that a column of labels or categories is dropped."""
    cure = f"To predict them instead, set data.label_column to {name!r}, and data.text_column to the text's column."
    findings.warn(file, f"the model does not learn the labels in {name!r}. {cure}")

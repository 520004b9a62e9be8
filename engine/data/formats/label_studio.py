"""Flattens a task in Label Studio's JSON export into a record: its data, and a column for each thing that was asked."""

from collections.abc import Mapping
from typing import Any

NOT_ANNOTATED = "not_annotated"


def is_task(record: Mapping[str, object]) -> bool:
    annotations = record.get("annotations", record.get("completions"))
    is_listed = isinstance(annotations, list) and all(isinstance(x, dict) and "result" in x for x in annotations)
    return is_listed and isinstance(record.get("data"), dict)


def flattened(task: Mapping[str, Any]) -> dict[str, object]:
    """Returns a task's record. Of several annotations, the ground truth counts, or else the last."""
    record = {key: task[key] for key in ("id",) if key in task}
    record |= {f"data.{key}": value for key, value in task["data"].items()}
    done = [each for each in task.get("annotations", task.get("completions")) if not each.get("was_cancelled")]
    if not done:
        return record | {NOT_ANNOTATED: True}
    results = max(reversed(done), key=lambda each: bool(each.get("ground_truth")))["result"]
    answers: dict[str, list[object]] = {}
    for result in results if isinstance(results, list) else ():
        value = result.get("value") if isinstance(result, dict) else None
        if isinstance(value, dict) and (members := members_of(value, str(result.get("type")))):
            answers.setdefault(str(result.get("from_name", "label")), []).extend(members)
    for name, members in answers.items():
        record[name] = members[0] if len(members) == 1 and not isinstance(members[0], dict) else members
    return record


def members_of(value: dict[str, object], kind: str) -> list[object]:
    """Returns a result's spans, choices or number. A path in a taxonomy is one choice."""
    if "start" in value:  # a choice about one span is no answer for the whole text
        return [value] if "labels" in value else []
    answer = value.get("text" if kind == "textarea" else kind)
    members = answer if isinstance(answer, list) else [] if answer is None else [answer]
    return [" > ".join(map(str, each)) if isinstance(each, list) else each for each in members]

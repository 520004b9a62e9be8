"""Puts answers into words for a reader."""

import json

from tiletune.engine.text.answers import tags_in


def label_noun(task: str | None) -> str:
    """Returns what one of a task's `labels` is called."""
    return {"tags": "tag", "spans": "kind"}.get(task or "", "label")


def answer_in_words(task: str | None, answer: str) -> str:
    """Returns an answer without the JSON in which tags and spans are stored."""
    if task == "tags" and answer:
        return ", ".join(tags_in(answer)) or "(no tags)"
    if task == "spans" and answer:
        return ", ".join(f'"{span["text"]}" [{span["label"]}]' for span in json.loads(answer)) or "(no spans)"
    return answer

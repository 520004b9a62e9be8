"""The tables from which the page and the command line draw. They are no part of the API, and the page needs no key."""

from typing import Any

from fastapi import APIRouter

from tiletune.engine.export.snippets import USAGES
from tiletune.engine.tasks.registry import TASKS
from tiletune.engine.text.figures import score_forms

_FOR_ANY_ENCODER = {"joining": "simple", "stride": 16}  # a download's own card has the values that suit it best

router = APIRouter(include_in_schema=False)


@router.get("/tasks.json")
@router.get("/v1/tasks.json")
def tasks() -> dict[str, dict[str, Any]]:
    """Give each task's words and traits."""
    return {name: task.facts() for name, task in TASKS.items()}


@router.get("/scores.json")
def scores() -> dict[str, Any]:
    """Say how each score is named and written."""
    return score_forms()


@router.get("/snippets.json")
def snippets() -> dict[str, dict[str, str]]:
    """Give the lines that run an encoder's download in other programs, by task and format."""
    return {
        name: {"transformers": usage.transformers.format(**_FOR_ANY_ENCODER), "onnx": usage.onnx.format()}
        for name, usage in USAGES.items()
    }

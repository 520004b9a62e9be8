"""Lists the tasks."""

from typing import Any

from tiletune.engine.data.summary import DataSummary
from tiletune.engine.errors import DataError, ModelError
from tiletune.engine.models.heads import PooledHead
from tiletune.engine.models.model import Model
from tiletune.engine.tasks.base import TaskType
from tiletune.engine.tasks.encoder import EncoderTask
from tiletune.engine.tasks.json import JsonTask
from tiletune.engine.tasks.label import EncoderLabelTask, LabelTask
from tiletune.engine.tasks.number import NumberTask
from tiletune.engine.tasks.preference import PreferenceTask
from tiletune.engine.tasks.reply import ReplyTask
from tiletune.engine.tasks.search import SearchTask
from tiletune.engine.tasks.spans import SpansTask
from tiletune.engine.tasks.tags import TagsTask
from tiletune.engine.tasks.text import TextTask
from tiletune.engine.tasks.tools import ToolsTask
from tiletune.engine.text.task import Task, TaskName

_ONLY_ON_ENCODERS = (TagsTask(), NumberTask(), SpansTask(), SearchTask())
TASKS: dict[TaskName, TaskType] = {
    task.name: task for task in (LabelTask(), *_ONLY_ON_ENCODERS, ReplyTask(), PreferenceTask(), JsonTask(), TextTask())
}
ENCODER_TASKS: dict[TaskName, EncoderTask] = {task.name: task for task in (EncoderLabelTask(), *_ONLY_ON_ENCODERS)}
_WITH_TOOLS: dict[TaskName, TaskType] = TASKS | {"reply": ToolsTask()}


def type_of(task: Task) -> TaskType:
    return on_encoder(task.name) if task.encoder else (_WITH_TOOLS if task.tools else TASKS)[task.name]


def type_for(data: DataSummary) -> TaskType:
    return on_encoder(data.task) if data.for_encoder else (_WITH_TOOLS if data.tools else TASKS)[data.task]


def on_encoder(name: TaskName) -> EncoderTask:
    """Returns a task as an encoder learns it. Raises DataError if none can."""
    if name not in ENCODER_TASKS:
        cause = "The model is an encoder, which chooses labels and cannot write, and this file is not read as labels."
        raise DataError(f"{cause} Set data.label_column, or leave model out to get one that writes.", param="model")
    return ENCODER_TASKS[name]


def form_named(name: TaskName | None) -> TaskType:
    """Returns the form in which a file is read. Until its examples decide the task, they may be replies."""
    return TASKS[name or "reply"]


def check_has_head(model: Model[Any], task: Task | None) -> None:
    """Refuses to ask an encoder that has not been trained for a task."""
    if isinstance(model.head, PooledHead) and not (task and task.encoder):
        message = "The model is an encoder, which cannot answer until it is trained. Train it on a file with labels."
        raise ModelError(message, param="model", code="unsupported_model")

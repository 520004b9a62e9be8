"""Lists the tasks."""

from tiletune.engine.tasks.base import TaskType
from tiletune.engine.tasks.json import JsonTask
from tiletune.engine.tasks.label import LabelTask
from tiletune.engine.tasks.reply import ReplyTask
from tiletune.engine.tasks.text import TextTask
from tiletune.engine.text.task import Task, TaskName

TASKS: dict[TaskName, TaskType] = {task.name: task for task in (LabelTask(), ReplyTask(), JsonTask(), TextTask())}


def type_of(task: Task) -> TaskType:
    return TASKS[task.name]


def form_named(name: TaskName | None) -> TaskType:
    """Returns the form in which a file is read. Until its examples decide the task, they may be replies."""
    return TASKS[name or "reply"]

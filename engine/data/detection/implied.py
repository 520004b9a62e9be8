"""Completes a job's options with what follows from them: its task, and columns that exist only once they are named."""

from tiletune.engine.data.detection import candidates
from tiletune.engine.data.detection.labelled_files import label_folders
from tiletune.engine.data.detection.profile import Profile
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source
from tiletune.engine.data.rows import names
from tiletune.engine.errors import DataError
from tiletune.engine.text.task import TaskName

LABELLED: tuple[TaskName, ...] = ("label", "tags", "number", "spans")  # whose answer is in `label_column`


def implied_task(options: DataOptions, asked: TaskName | None) -> TaskName | None:
    """Returns the task that is asked for, or that an option implies. Refuses an option that it would leave unused."""
    serves: dict[str, tuple[TaskName, ...]] = {
        "label_separator": ("tags",),
        "decimal_mark": ("number",),
        "label_column": (*LABELLED, "search"),
        "answer_columns": ("tags", "spans", "json", "label"),
    }
    for option, tasks in serves.items():
        if getattr(options, option) and asked not in (None, *tasks):
            message = f"data.{option} implies the task {' or '.join(map(repr, tasks))}, not {asked!r}."
            raise DataError(f"{message} Leave one of them out.", param="task")
        if getattr(options, option) and len(tasks) == 1:
            asked = tasks[0]
    return asked


def implied_columns(source: Source, options: DataOptions, asked: TaskName | None, profile: Profile) -> dict[str, str]:
    """Returns the columns that a file has only once they are named: a zip's folders, or a text within an object."""
    if options.known.is_earlier or not (options.labelling or asked in LABELLED) or profile.has_conversations:
        return {}
    if not profile.columns:
        is_by_folder = asked in ("label", "tags") and not options.columns and label_folders(source)
        return {"label_column": names.FOLDER} if is_by_folder else {}
    usual = [path for path in candidates.nested_texts(profile, options.labelling) if names.is_text(path)]
    return {"text_column": usual[0]} if len(usual) == 1 and not (options.text_column or options.prompt_template) else {}

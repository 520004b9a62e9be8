"""The conditions and the order by which a list of jobs is searched."""

from sqlalchemy import ColumnElement, func, or_, select

from tiletune.app.store.tables import files, jobs

# The score of a job's model, or its latest until it has one. A job with neither comes last.
SCORE = func.coalesce(jobs.c.results["chosen_score"].as_float(), jobs.c.results["score"].as_float(), -1)

_FILENAME = select(files.c.filename).where(files.c.id == jobs.c.settings["training_file"].as_string()).scalar_subquery()
_NAMES = (
    jobs.c.id,
    jobs.c.status,
    jobs.c.settings["suffix"].as_string(),
    jobs.c.settings["model"].as_string(),
    _FILENAME,
)


def mentioning(word: str) -> ColumnElement[bool]:
    """Returns the condition that one of a job's names holds a word. SQLite ignores the case of ASCII letters only."""
    return or_(*(name.contains(word, autoescape=True) for name in _NAMES))

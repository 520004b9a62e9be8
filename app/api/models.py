"""The routes that describe base and fine-tuned models."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query
from sqlalchemy import func, select

from tiletune.app.answering.opened import saved_task
from tiletune.app.api.service import ServiceOf
from tiletune.app.models import catalog, local_models
from tiletune.app.models.trained_task import task_of
from tiletune.app.schemas.common import List, ModelPaging
from tiletune.app.schemas.generation import Model
from tiletune.app.store import jobs, tables
from tiletune.app.store.database import AnyRow, Database, page
from tiletune.engine import hub
from tiletune.engine.data.rows.prompting import input_columns
from tiletune.engine.errors import EngineError
from tiletune.engine.tasks.registry import form_named
from tiletune.engine.text.task import Task

router = APIRouter(prefix="/v1/models", tags=["generation"])

_JOBS, _ALIASES = tables.jobs.c, tables.aliases.c
# The list has no limit, so it reads these few values, and a job's whole record only the first time.
_TUNED = select(
    _JOBS.id,
    _JOBS.model_name,
    func.coalesce(_JOBS.finished_at, _JOBS.created_at).label("created"),
    _JOBS.settings["model"].as_string().label("parent"),
    _JOBS.settings["data", "template"].as_string().label("template"),
    _JOBS.data_summary["kind"].as_string().label("data_kind"),
)


@router.get("")
def list_models(query: Annotated[ModelPaging, Query()], service: ServiceOf) -> List[Model]:
    """List the base models on offer and the local ones, then the aliases, then the fine-tuned ones, newest first."""
    database = service.database
    with database.read() as db:
        aliases = {row.id: row.model for row in db.execute(select(_ALIASES.id, _ALIASES.model).order_by(_ALIASES.id))}
    names = [*hub.CATALOGUE, *(f"local:{name}" for name in local_models.names(database.data)), *aliases]
    after_job = None
    if query.after in names:
        names = names[names.index(query.after) + 1 :]
    elif query.after:
        names, after_job = [], f"ftjob-{query.after.rpartition(':')[2]}"
    with database.read() as db:
        rows, has_more = page(db, tables.jobs, _TUNED.where(_JOBS.status == "succeeded"), after_job, query.limit)
    found = []
    for name in names:
        with suppress(EngineError):  # an alias has just been moved, and its old job deleted
            found.append(_described(database, name, aliases.get(name, name)))
    found += [_tuned(database, row, row.model_name) for row in rows]
    shown = found[: query.limit]
    return List[Model](data=shown, has_more=has_more or len(shown) < len(found))


@router.get("/{model_id:path}")
def get_model(model_id: str, service: ServiceOf) -> Model:
    """Describe a model, by any name that a job or a completion would take."""
    database = service.database
    model = catalog.unaliased(database, model_id)
    if model not in hub.CATALOGUE and not catalog.find_tuned(database, model):
        catalog.inspect(database, model)
    return _described(database, model_id, model)


def _described(database: Database, name: str, model: str) -> Model:
    """Describes a model under a name, which is its own or an alias."""
    if tuned := catalog.find_tuned(database, model):
        with database.read() as db:
            described = _tuned(database, db.execute(_TUNED.where(_JOBS.id == tuned.job.id)).one(), model)
    else:
        described = _base(database, model)
    return described if name == model else described.model_copy(update={"id": name, "kind": "alias", "alias_of": model})


def _base(database: Database, name: str) -> Model:
    origin, _, revision = name.partition("@")
    if origin.startswith("local:"):
        folder = database.data.models / origin.removeprefix("local:")
        return Model(id=name, created=0, owned_by="local", kind="base", **_asking_in(folder))
    repository, offer = hub.repository_of(origin), hub.CATALOGUE.get(origin)
    cached = hub.cached(repository, revision or None)
    return Model(
        id=name,
        created=0,
        owned_by=repository.partition("/")[0],
        kind="base",
        description=offer.suits if offer else None,
        downloaded=cached is not None,
        **(_asking_in(cached) if cached else {"encoder": bool(offer and offer.is_encoder)}),
    )


def _tuned(database: Database, job: AnyRow, name: str) -> Model:
    asking: dict[str, Any] = {}
    with suppress(EngineError, OSError):
        asking = _asking_of_job(database, job.id)
    return Model(
        id=name,
        created=job.created,
        owned_by="local",
        kind="fine_tuned" if name == job.model_name else "checkpoint",
        parent=job.parent,
        job_id=job.id,
        template=None if job.data_kind == "text" or form_named(asking.get("task")).needs_encoder else job.template,
        **asking,
    )


def _asking_in(folder: Path) -> dict[str, Any]:
    """Says how a saved model is asked. A damaged one is still listed, and its fault is told when it is used."""
    with suppress(EngineError, OSError):
        return _asking(task) if (task := saved_task(folder)) else {"encoder": local_models.is_encoder(folder)}
    return {}


@lru_cache(maxsize=10_000)
def _asking_of_job(database: Database, job_id: str) -> dict[str, Any]:
    """Says how a job's model is asked, which never changes once the job has weights."""
    with database.read() as db:
        return _asking(task_of(database.data, jobs.get(db, job_id)))


def _asking(task: Task) -> dict[str, Any]:
    return {
        "task": task.name,
        "encoder": task.encoder is not None,
        "prompt_template": task.columns.prompt_template,
        "input_columns": input_columns(task.columns),
        "system": task.system,
        "tools": list(task.tools),
    }

"""The routes under /v1/aliases, which give a model a name that outlasts it."""

from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy import Connection, select

from tiletune.app.api.creation import named_by_the_body
from tiletune.app.api.service import Service, ServiceOf
from tiletune.app.models import switching
from tiletune.app.schemas.aliases import Alias, AliasHistoryEntry, AliasRequest, MovedAlias
from tiletune.app.schemas.common import Deleted, List, Paging, filled
from tiletune.app.store import aliases, tables
from tiletune.app.store.database import page
from tiletune.app.store.records import AliasRecord

router = APIRouter(prefix="/v1/aliases", tags=["aliases"])


@router.get("")
def list_aliases(query: Annotated[Paging, Query()], service: ServiceOf) -> List[Alias]:
    """List the aliases, newest first."""
    with service.database.read() as db:
        rows, has_more = page(db, tables.aliases, select(tables.aliases), query.after, query.limit)
        return List[Alias](data=[_reply(db, AliasRecord.of(row)) for row in rows], has_more=has_more)


@router.get("/{name}")
def get_alias(name: str, service: ServiceOf) -> Alias:
    """Get an alias, with the models that it named before."""
    with service.database.read() as db:
        return _reply(db, aliases.get(db, name))


@router.put("/{name:path}")
def put_alias(name: str, body: AliasRequest, service: ServiceOf) -> MovedAlias:
    """Make an alias, or move it. Every request that is sent after this reply gets the new model."""
    with named_by_the_body():
        return _moved(service, switching.move(service.database, name, body.model))


@router.post("/{name}/rollback")
def roll_back_alias(name: str, service: ServiceOf) -> MovedAlias:
    """Return an alias to the model before. Each call goes one model further back."""
    return _moved(service, switching.roll_back(service.database, name))


@router.delete("/{name}")
def delete_alias(name: str, service: ServiceOf) -> Deleted:
    """Delete an alias and its history. Its models stay."""
    aliases.remove(service.database, name)
    service.caretaker.after_deletion()
    return Deleted(id=name, object="alias")


def _reply(db: Connection, alias: AliasRecord) -> Alias:
    job_ids = tables.jobs.c.id
    kept = {None, *db.scalars(select(job_ids).where(job_ids.in_([earlier.job_id for earlier in alias.history])))}
    history = [filled(AliasHistoryEntry, earlier, deleted=earlier.job_id not in kept) for earlier in alias.history]
    return filled(Alias, alias, history=history)


def _moved(service: Service, switch: switching.Switch) -> MovedAlias:
    with service.database.read() as db:
        alias = _reply(db, switch.alias)
    return filled(MovedAlias, alias, previous_model=switch.previous_model, warnings=switch.warnings)

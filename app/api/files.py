"""The routes under /v1/files, which keep the uploaded data."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from tiletune.app.api.service import ServiceOf
from tiletune.app.api.uploads import receive_upload
from tiletune.app.errors import not_found
from tiletune.app.schemas.common import Deleted, File, FilePaging, List
from tiletune.app.store import files, tables
from tiletune.app.store.database import page
from tiletune.app.store.records import FileRecord
from tiletune.engine import durable

router = APIRouter(prefix="/v1/files", tags=["files"])

BINARY = {"schema": {"type": "string", "format": "binary"}}
_FIELDS = {"file": BINARY["schema"], "purpose": {"type": "string", "default": "fine-tune"}}
_FORM = {"multipart/form-data": {"schema": {"type": "object", "required": ["file"], "properties": _FIELDS}}}


def _file(record: FileRecord) -> File:
    return File(**record.model_dump())


@router.post("", openapi_extra={"requestBody": {"required": True, "content": _FORM}})
async def upload_file(request: Request, service: ServiceOf) -> File:
    """Upload a file of at most 512 MiB to train or validate on. Send several files as one zip.

    The content is read only when a preview or a job uses the file.
    """
    folder = service.database.data.files
    with durable.workspace_in(folder) as workspace, durable.storage_errors(folder):
        path = workspace.path / "upload"
        with path.open("wb") as file:
            filename, purpose = await receive_upload(request, file)
        return _file(await run_in_threadpool(files.add, service.database, path, filename, purpose))


@router.get("")
def list_files(query: Annotated[FilePaging, Query()], service: ServiceOf) -> List[File]:
    """List the uploaded files, by default with the newest first."""
    chosen = select(tables.files)
    if query.purpose:
        chosen = chosen.filter_by(purpose=query.purpose)
    with service.database.read() as db:
        rows, has_more = page(db, tables.files, chosen, query.after, query.limit, ascending=query.order == "asc")
    return List[File](data=[_file(FileRecord.of(row)) for row in rows], has_more=has_more)


@router.get("/{file_id}")
def get_file(file_id: str, service: ServiceOf) -> File:
    """Get a file's name, size and purpose."""
    with service.database.read() as db:
        return _file(files.get(db, file_id))


@router.get(
    "/{file_id}/content",
    response_class=FileResponse,
    responses={200: {"content": {"application/octet-stream": BINARY}}},
)
def get_file_content(file_id: str, service: ServiceOf) -> FileResponse:
    """Download a file as it was uploaded."""
    file = get_file(file_id, service)
    if not (path := service.database.data.files / file.id).is_file():
        raise not_found("file", file_id)
    return FileResponse(path, media_type="application/octet-stream", filename=file.filename)


@router.delete("/{file_id}")
def delete_file(file_id: str, service: ServiceOf) -> Deleted:
    """Delete a file, with its tokens, its evaluations' rows and its labelings.

    A file is refused while unfinished work needs it, or a labeling with answers."""
    files.remove(service.database, file_id)
    service.learning.forget_deleted()
    service.caretaker.after_deletion()
    return Deleted(id=file_id, object="file")

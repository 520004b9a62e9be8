"""Puts the routes, the page and the checks together."""

import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from tiletune.app.api import (
    aliases,
    comparisons,
    evaluations,
    faults,
    files,
    generation,
    job_stream,
    jobs,
    labelings,
    models,
    page_tables,
    predictions,
    reports,
    sweeps,
    system,
)
from tiletune.app.api.access import Access
from tiletune.app.api.bodies import JsonBodies
from tiletune.app.api.keys import Keys
from tiletune.app.api.service import Service
from tiletune.app.errors import ErrorBody
from tiletune.app.processes.announcement import Announcement

_STATIC = Path(str(package_files("tiletune.static")))
# Windows' registry often calls a script text/plain, which a browser refuses to run as a module.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html", ".svg": "image/svg+xml"}
_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request is refused."},
    "5XX": {"model": ErrorBody, "description": "The disk is full (507), or the service failed."},
}


def create_app(service: Service, keys: Keys, announcement: Announcement) -> FastAPI:
    """Returns the application, which starts and stops the service's background work with its own life."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        service.caretaker.start()
        yield
        service.caretaker.stop()
        service.generation.end()
        service.learning.close()

    app = FastAPI(
        title="tiletune",
        version=version("tiletune"),
        description="Fine-tunes language models on this computer. Routes and objects follow OpenAI's fine-tuning "
        "API. If the service asks for a key, send it as `Authorization: Bearer KEY`.",
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service, app.state.keys = service, keys
    training = files, jobs, reports, job_stream, sweeps
    for module in (*training, evaluations, comparisons, labelings, models, aliases, generation, predictions, system):
        app.include_router(module.router, responses=_ERRORS)

    @app.get("/", include_in_schema=False)
    def page() -> FileResponse:
        """Show the page."""
        return FileResponse(_STATIC / "index.html")

    @app.get("/docs", include_in_schema=False)
    def reference() -> FileResponse:
        """Show the API reference."""
        return FileResponse(_STATIC / "reference/index.html")

    app.include_router(page_tables.router)
    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.mount("/static", StaticFiles(directory=_STATIC))
    faults.add_handlers(app)
    app.add_middleware(JsonBodies)
    app.add_middleware(Access, settings=service.settings, keys=keys, announcement=announcement)
    return app

"""The routes about the service itself: its health, its machine, the page's sign-in, and estimates for the NPU."""

import shutil
import time
from collections.abc import Iterable

from fastapi import APIRouter, Request, Response

from tiletune.app.api.access import COOKIE, bearer_of
from tiletune.app.api.keys import Keys
from tiletune.app.api.service import ServiceOf
from tiletune.app.limits import LIMITS
from tiletune.app.schemas.common import Capacity, Energy, Health, System, Worker
from tiletune.app.store import claims, cluster_report
from tiletune.app.store.presence import LiveWorker, live_workers
from tiletune.engine import machine
from tiletune.engine.energy.meter import detect_source
from tiletune.engine.energy.report import COVERAGE
from tiletune.engine.kernels.native import choose_kernel, kernel_names
from tiletune.engine.npu.estimates import EstimateRequest, MatmulEstimate, estimate_matmul

router = APIRouter(tags=["system"])


@router.get("/health")
async def get_health() -> Health:
    """Check that the service takes requests. This route needs no key."""
    return Health()


@router.get("/v1/system")
def get_system(request: Request, service: ServiceOf) -> System:
    """Describe the service: its version, machine, workers, nodes and limits, and whatever keeps it from working."""
    settings, workers = service.settings, live_workers(service.database.data)
    disk, source = shutil.disk_usage(settings.data_dir), detect_source(settings.machine.energy)
    energy = Energy(
        source=source, note=COVERAGE[source], watts_per_core=settings.watts_per_core, base_watts=settings.base_watts
    )
    with service.database.read() as db:
        held = claims.held(db)
    warning, cluster = service.database.data.full_disk_warning(), cluster_report.read(service.database.data)
    return System(
        version=request.app.version,
        platform=machine.platform_name(),
        cpu=machine.cpu_name(),
        kernel=workers[0].kernel if workers else choose_kernel(settings.kernel),
        kernels=kernel_names(),
        threads=workers[0].threads if workers else settings.threads or machine.usable_cores(),
        memory=Capacity(total_bytes=machine.total_memory_bytes(), available_bytes=machine.available_memory_bytes()),
        disk=Capacity(total_bytes=disk.total, available_bytes=disk.free),
        energy=energy,
        workers=[_worker(worker, held) for worker in workers],
        nodes=list(cluster.nodes),
        needs_key=request.state.needs_key,
        limits=LIMITS,
        warnings=[*([warning] if warning else []), *cluster.warnings],
    )


def _worker(worker: LiveWorker, held: Iterable[claims.Claim]) -> Worker:
    return Worker(
        id=worker.id,
        pid=worker.pid,
        kernel=worker.kernel,
        threads=worker.threads,
        work=[claim.work_id for claim in held if claim.worker == worker.id],
        silent_seconds=max(0, int(time.time() - worker.beat / 1e9)),
    )


@router.post("/v1/sign_in", status_code=204)
def sign_in(request: Request, response: Response) -> None:
    """Trade the API key for a session's cookie, which a browser's streams and downloads can send."""
    keys: Keys = request.app.state.keys
    if request.state.needs_key and bearer_of(request):  # a cookie buys no second one, which would outlast it
        keys.end_session(request.cookies.get(COOKIE, ""))
        response.set_cookie(COOKIE, keys.begin_session(), path="/v1", httponly=True, samesite="strict")


@router.post("/v1/sign_out", status_code=204)
def sign_out(request: Request, response: Response) -> None:
    """End the cookie's session, so that no copy of the cookie works."""
    keys: Keys = request.app.state.keys
    keys.end_session(request.cookies.get(COOKIE, ""))
    response.delete_cookie(COOKIE, path="/v1", httponly=True, samesite="strict")


@router.post("/v1/npu/estimates")
def estimate_npu_matmul(body: EstimateRequest) -> MatmulEstimate:
    """Estimate the time and the traffic of one matmul on one device profile. The figures are modelled."""
    return estimate_matmul(body)

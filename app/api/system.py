"""The routes about the service itself: its health, its machine, the page's sign-in, and estimates for the NPU."""

import shutil

from fastapi import APIRouter, Request, Response

from tiletune.app.api.access import COOKIE, cookie_for
from tiletune.app.api.service import ServiceOf
from tiletune.app.limits import LIMITS
from tiletune.app.schemas.common import Capacity, Energy, Health, System, Worker
from tiletune.app.store.presence import live_workers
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
    """Describe the service: its version, machine, workers and limits, and whatever keeps it from working."""
    settings, workers = service.settings, live_workers(service.database.data)
    disk, source = shutil.disk_usage(settings.data_dir), detect_source(settings.machine.energy)
    energy = Energy(
        source=source, note=COVERAGE[source], watts_per_core=settings.watts_per_core, base_watts=settings.base_watts
    )
    warning = service.database.data.full_disk_warning()
    return System(
        version=request.app.version,
        cpu=machine.cpu_name(),
        kernel=workers[0].kernel if workers else choose_kernel(settings.kernel),
        kernels=kernel_names(),
        threads=workers[0].threads if workers else settings.threads or machine.usable_cores(),
        memory=Capacity(total_bytes=machine.total_memory_bytes(), available_bytes=machine.available_memory_bytes()),
        disk=Capacity(total_bytes=disk.total, available_bytes=disk.free),
        energy=energy,
        workers=[Worker(id=w.id, pid=w.pid, kernel=w.kernel, threads=w.threads) for w in workers],
        nodes=[],
        needs_key=settings.api_key is not None,
        limits=LIMITS,
        warnings=[warning] if warning else [],
    )


@router.post("/v1/sign_in", status_code=204)
def sign_in(response: Response, service: ServiceOf) -> None:
    """Trade the API key for a cookie, which a browser's streams and downloads can send."""
    if key := service.settings.api_key:
        response.set_cookie(COOKIE, cookie_for(key), path="/v1", httponly=True, samesite="strict")


@router.post("/v1/npu/estimates")
def estimate_npu_matmul(body: EstimateRequest) -> MatmulEstimate:
    """Estimate the time and the traffic of one matmul on one device profile. The figures are modelled."""
    return estimate_matmul(body)

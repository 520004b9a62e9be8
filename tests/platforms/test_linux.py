"""The x86-64 wheel, as a user without a compiler installs it, and what every wheel must hold."""

import sys
import zipfile

import pytest

from tests.commands import run
from tests.live import Service, environment
from tests.platforms.systems import CONSTRAINTS, UV, wheel_for
from tiletune.engine.kernels.native import kernel_names

X86 = ["avx512_bf16", "avx512_vnni", "avx_vnni", "avx2_int16", "avx2", "portable"]
ARM = ["neon_bf16", "neon", "portable"]


def test_a_job_runs_where_there_is_no_compiler(tmp_path):
    programs = tmp_path / "bin"
    variables = {"PATH": str(programs), "UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(programs)}
    options = "--no-build", "--compile-bytecode", "--python", sys.executable, *CONSTRAINTS
    run(*UV, "tool", "install", *options, wheel_for("x86_64"), env=environment(**variables))
    assert [path.name for path in programs.iterdir()] == ["tiletune"]
    with Service(tmp_path / "data", command=[programs / "tiletune"], PATH=str(programs), PYTHONPATH="") as service:
        assert service.get("/v1/system")["kernels"] == kernel_names()
        assert service.download(service.train()["id"]).read("model.safetensors")

    (module,) = tmp_path.glob("tools/**/tiletune/engine/kernels/_native.abi3.so")
    module.unlink()
    for arguments in (["--version"], ["serve", "--port", "0", "--data-dir", tmp_path / "data"]):
        errors = run(programs / "tiletune", *arguments, status=1, env={})
        assert errors.startswith("Error: tiletune's compiled kernels cannot be loaded")


@pytest.mark.parametrize("platform", ["x86_64", "aarch64"])
def test_a_linux_wheel_needs_no_more_than_its_tag_says(platform):
    report = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel_for(platform)).split())
    assert int(report.partition('platform tag: "manylinux_2_')[2].partition("_")[0]) <= 28


@pytest.mark.parametrize(("platform", "kernels"), [("x86_64", X86), ("amd64", X86), ("aarch64", ARM), ("arm64", ARM)])
def test_a_wheel_holds_the_kernels_of_its_platform(platform, kernels):
    wheel = zipfile.ZipFile(wheel_for(platform))
    (module,) = [wheel.read(name) for name in wheel.namelist() if name.endswith((".so", ".pyd"))]
    assert [name for name in kernels if f"{name}\0".encode() in module] == kernels

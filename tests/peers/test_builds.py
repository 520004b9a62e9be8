"""Other ways to build and install: with sanitizers, as a wheel, and for Docker."""

import json
import os
import shutil
import sys
import sysconfig
import tomllib
import zipfile

import pytest

from tests import tiny
from tests.commands import run
from tests.live import Service
from tests.mock_hub import MockHub
from tests.tiny import ROOT
from tiletune.engine.kernels.native import kernel_names

PYTEST = sys.executable, "-m", "pytest", "-xs", "--hypothesis-profile=some"


def build_kernels(folder, *flags):
    """Copies the engine, compiles its kernels with sanitizers, and returns the variables that make Python use them."""
    engine = shutil.copytree(ROOT / "engine", folder / "tiletune/engine", ignore=shutil.ignore_patterns("*.so"))
    (folder / "tiletune/__init__.py").touch()
    common = ["-shared", "-fPIC", "-pthread", "-fno-strict-aliasing", "-Wall", "-Wextra", "-Werror"]
    common += ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-DUNROLL="]
    sources, module = engine.glob("kernels/c/*.c"), engine / "kernels/_native.abi3.so"
    run("gcc", *common, *flags, f"-I{sysconfig.get_path('include')}", *sources, "-lm", "-o", module)
    runtime = run("gcc", "-print-file-name=libasan.so").strip()
    return os.environ | {"PYTHONPATH": str(folder), "LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}


def kernels_of(variables):
    code = "from tiletune.engine.kernels import _native; print(_native.__file__, *_native.names())"
    module, *names = run(sys.executable, "-c", code, env=variables).split()
    assert module.startswith(variables["PYTHONPATH"])
    return names


def test_the_kernels_pass_under_sanitizers(tmp_path):
    variables = build_kernels(tmp_path)
    assert kernels_of(variables) == kernel_names()
    run(*PYTEST, "tests/kernels", "tests/models/test_gradients.py", env=variables, cwd=ROOT)


@pytest.mark.skipif("avx2" not in kernel_names(), reason="the emulation needs AVX2")
@pytest.mark.skipif({"avx512_bf16", "avx_vnni"} <= set(kernel_names()), reason="this CPU runs them all itself")
def test_the_kernels_for_newer_cpus_pass_with_their_instructions_emulated(tmp_path):
    flags = "-mavx2", "-mfma", "-mf16c", "-Wno-psabi", "-include", ROOT / "tests/kernels/emulated/avx512.h"
    variables = build_kernels(tmp_path, *flags)
    assert kernels_of(variables)[:3] == ["avx512_bf16", "avx512_vnni", "avx_vnni"]
    tests = "tests/kernels", "tests/models/test_golden.py"
    run(*PYTEST, *tests, "-k", "avx512 or vnni", env=variables, cwd=ROOT)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The working tree's files, without those that git ignores."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    """It is built from the source archive, and its build fails if the compiler gives a warning."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, checkout, env=os.environ | {"CFLAGS": "-Werror"})
    (built,) = folder.glob("*-cp311-abi3-*.whl")
    return built


def test_the_wheel_holds_every_source_file_under_one_name(checkout, wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    sources = [path for top in ("app", "engine", "migrations", "static") for path in (checkout / top).rglob("*.*")]
    assert {f"tiletune/{path.relative_to(checkout)}" for path in sources if path.suffix not in (".c", ".h")} <= names
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"tiletune"}


def lowest_versions():
    """Pins each dependency to the version that pyproject.toml gives as its lowest."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [requirement.partition(",")[0].replace(">=", "==") for requirement in declared]


@pytest.mark.parametrize("versions", ["pinned", "plain", "lowest"])
def test_an_install_runs_a_job_with_each_kind_of_tokenizer(checkout, wheel, tmp_path, versions):
    packages = {
        "pinned": ["--constraint", checkout / "constraints.txt", wheel],
        "plain": [wheel],
        "lowest": [wheel, *lowest_versions()],
    }
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    run(sys.executable, "-m", "pip", "--python", tmp_path / "venv", "install", "--no-compile", *packages[versions])
    assert not list(tmp_path.glob("venv/lib/*/site-packages/torch"))
    command = [tmp_path / "venv/bin/tiletune"]
    with MockHub(tmp_path) as hub, Service(tmp_path / "data", command=command, **hub.variables) as service:
        file_id = service.upload(tiny.SUPPORT.read_bytes(), "support.jsonl")
        for family in ("gpt2", "llama", "gemma3"):
            tiny.write_model(hub.root / family, family)
            job = service.train(
                {"sequence_length": 64}, model=f"us/{family}", training_file=file_id, sample_prompts=["Hi"]
            )
            assert "model.gguf" in service.download(job["id"], format="gguf").namelist()
            request = {"model": job["fine_tuned_model"], "prompt": "Hi", "max_tokens": 1}
            assert service.post("/v1/completions", request)["usage"]["completion_tokens"] == 1
        as_json = request | {"response_format": {"type": "json_object"}, "max_tokens": 3}
        assert service.post("/v1/completions", as_json)["choices"][0]["text"].lstrip().startswith("{")
        assert job["id"] in run(*command, "list", "--url", service.url)
        assert service.http.get("/static/page/main.js").status_code == 200


def test_the_compose_files_commands_run_a_job(tmp_path):
    """No Docker engine is used: the file is checked, and its commands are run as plain processes."""
    compose = [shutil.which("docker-compose")] if shutil.which("docker-compose") else ["docker", "compose"]
    variables = os.environ | {"HF_TOKEN": "a-token", "TILETUNE_ALLOWED_HOSTS": "laptop"}
    services = json.loads(run(*compose, "config", "--format", "json", cwd=ROOT, env=variables))["services"]
    api, worker = services["api"], services["worker"]
    assert [port["host_ip"] for port in api["ports"]] == ["127.0.0.1"]
    assert api["volumes"] == worker["volumes"]
    assert api["environment"]["HF_TOKEN"] == worker["environment"]["HF_TOKEN"] == "a-token"
    assert api["environment"]["TILETUNE_ALLOWED_HOSTS"] == "api,laptop"
    assert "pid" not in worker  # it would be killed whenever the API's container ends
    assert api["command"][:2] == ["tiletune", "serve"]
    with Service(tmp_path, *api["command"][2:], TILETUNE_API_KEY="secret") as service:
        service.launch(*worker["command"][1:])
        assert service.train()["status"] == "succeeded"
        run(sys.executable, "-c", api["healthcheck"]["test"][-1].replace("8000", str(service.port)))

"""Builds the wheels for every platform on one x86-64 Linux machine. `make wheels` installs its tools and runs it.

The Python files are packed once, by setuptools. Then each platform's kernels are compiled, with the sources and flags
that pyproject.toml gives, and added to a copy. They are kept in build/ until one of their inputs changes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import tomlkit

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
(EXTENSION,) = PROJECT["tool"]["setuptools"]["ext-modules"]
PYTHON_TAG = PROJECT["tool"]["distutils"]["bdist_wheel"]["py-limited-api"]
PYTHON_VERSION = PROJECT["project"]["requires-python"].removeprefix(">=")
ZIG = [sys.executable, "-m", "ziglang", "cc"]


@dataclass(frozen=True)
class Platform:
    tag: str
    zig_target: str  # it names the oldest system that the wheel runs on, which must agree with the tag
    conda_platform: str  # whose Python has the headers
    module: str = "_native.abi3.so"
    compiler: str | None = None  # if it is not zig, which links in any case
    compile_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()


PLATFORMS = {
    # The x86 kernels were tuned with gcc, so this wheel gets the code that a build from source does.
    "linux-x86_64": Platform("manylinux_2_28_x86_64", "x86_64-linux-gnu.2.28", "linux-64", compiler="gcc"),
    "linux-aarch64": Platform("manylinux_2_28_aarch64", "aarch64-linux-gnu.2.28", "linux-aarch64"),
    "windows": Platform(
        "win_amd64",
        "x86_64-windows-gnu",
        "win-64",
        module="_native.pyd",
        compile_flags=("-DMS_WIN64",),  # Python's headers define it only for Microsoft's compiler
        link_flags=("-Llibs", "-lpython3"),
    ),
    "macos": Platform(
        "macosx_13_0_arm64", "aarch64-macos.13.0", "osx-arm64", link_flags=("-undefined", "dynamic_lookup")
    ),
}


def run(*command: str | Path, cwd: Path = ROOT) -> None:
    """Runs a command, and shows its output only if it fails."""
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}\nThis command failed: {' '.join(map(str, command))}")


def fetch_python(platform: Platform) -> Path:
    """Returns the folder of the platform's own Python, which is never run."""
    folder = ROOT / ".tools/headers" / platform.conda_platform
    if not any(folder.glob("conda-meta/python-*.json")):
        options = ["--yes", "--no-deps", "--no-pyc", "--channel", "conda-forge", "--platform", platform.conda_platform]
        run("micromamba", "create", *options, "--prefix", folder, f"python={PYTHON_VERSION}")
    return folder


def build_module(platform: Platform) -> Path:
    folder = ROOT / "build/wheels" / platform.tag
    module = folder / platform.module
    inputs = [*ROOT.glob("engine/kernels/c/*"), ROOT / "pyproject.toml", ROOT / "constraints.txt", Path(__file__)]
    if module.exists() and module.stat().st_mtime > max(path.stat().st_mtime for path in inputs):
        return module

    folder.mkdir(parents=True, exist_ok=True)
    python = fetch_python(platform)
    (header,) = python.glob("include/**/Python.h")
    zig = [*ZIG, "-target", platform.zig_target]
    compiler = [platform.compiler] if platform.compiler else zig
    flags = [*EXTENSION["extra-compile-args"], *platform.compile_flags, "-Werror", "-fPIC", f"-I{header.parent}"]

    def compile_source(source: str) -> Path:
        compiled = folder / Path(source).with_suffix(".o").name
        run(*compiler, *flags, "-c", source, "-o", compiled)
        return compiled

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_source, EXTENSION["sources"]))
    run(*zig, "-shared", "-O3", "-s", *objects, *platform.link_flags, "-o", module, cwd=python)
    return module


def unpack_python_files(scratch: Path) -> Path:
    """Builds a wheel from a copy of the project that has no extension, and returns the folder that it unpacks to."""
    source = scratch / "source"
    for package in PROJECT["tool"]["setuptools"]["package-dir"].values():
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__", "*.so", "c"))
    for name in ("LICENSE", "README.md"):
        shutil.copy(ROOT / name, source)
    project = tomlkit.parse((ROOT / "pyproject.toml").read_text()).unwrap()
    del project["tool"]["setuptools"]["ext-modules"]
    (source / "pyproject.toml").write_text(tomlkit.dumps(project))
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", scratch, source)
    run(sys.executable, "-m", "wheel", "unpack", "--dest", scratch / "unpacked", *scratch.glob("*.whl"))
    (unpacked,) = (scratch / "unpacked").iterdir()
    return unpacked


def pack_wheel(python_files: Path, module: Path, platform: Platform) -> Path:
    folder = shutil.copytree(python_files, python_files.with_name(platform.tag))
    shutil.copy(module, folder.joinpath(*EXTENSION["name"].split(".")).with_name(module.name))
    tag = f"{PYTHON_TAG}-abi3-{platform.tag}"
    (metadata,) = folder.glob("*.dist-info/WHEEL")
    metadata.write_text(f"Wheel-Version: 1.0\nGenerator: tiletune\nRoot-Is-Purelib: false\nTag: {tag}\n")
    (ROOT / "dist").mkdir(exist_ok=True)
    run(sys.executable, "-m", "wheel", "pack", "--dest-dir", ROOT / "dist", folder)
    return Path("dist", f"{python_files.name}-{tag}.whl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PLATFORMS, help="builds this platform's wheel alone")
    names = parser.parse_args().only or PLATFORMS
    for program in ("gcc", "micromamba"):
        if not shutil.which(program):
            sys.exit(f"The wheels' build needs {program} on PATH.")
    with tempfile.TemporaryDirectory() as scratch:
        python_files = unpack_python_files(Path(scratch))
        for name in names:
            print(pack_wheel(python_files, build_module(PLATFORMS[name]), PLATFORMS[name]), flush=True)


if __name__ == "__main__":
    main()

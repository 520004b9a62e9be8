"""Other systems' Pythons, under Wine and qemu, with tiletune installed from its wheels."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tests.commands import run
from tests.live import environment
from tests.tiny import ROOT

UV = [sys.executable, "-m", "uv", "--quiet"]
CONSTRAINTS = ["--constraints", ROOT / "constraints.txt"]


def wheel_for(platform):
    return max(ROOT.glob(f"dist/tiletune-*-abi3-*{platform}.whl"), key=os.path.getmtime)


@dataclass(frozen=True)
class System:
    python: list
    variables: dict

    def run(self, *arguments, cwd=ROOT, status=0):
        return run(*self.python, *arguments, env=self.variables, cwd=cwd, status=status)

    def tiletune(self, *arguments, **options):
        return self.run("-m", "tiletune.app.cli", *arguments, **options)

    def pytest(self, *arguments):
        return self.run("-m", "pytest", "-p", "no:cacheprovider", "--hypothesis-profile=few", *arguments)

    def with_variables(self, **variables):
        return replace(self, variables=self.variables | variables)


def fetch_python(conda_platform):
    """Returns the folder of conda-forge's Python for a platform."""
    folder = ROOT / ".tools/python" / conda_platform
    if not any(folder.glob("conda-meta/python-*.json")):
        options = ["--yes", "--no-pyc", "--channel", "conda-forge", "--platform", conda_platform, "--prefix", folder]
        run("micromamba", "create", *options, "python=3.11", env=os.environ | {"CONDA_OVERRIDE_GLIBC": "2.28"})
    return folder


def install(wheel, uv_platform, target):
    """Installs a wheel with that platform's own builds of its dependencies. Their bytecode is compiled natively."""
    options = ["--python-platform", uv_platform, "--python-version", "3.11", "--only-binary", ":all:"]
    packages = [*CONSTRAINTS, wheel, "pytest", "hypothesis"]
    run(
        *UV, "pip", "install", "--python", sys.executable, "--compile-bytecode", *options, "--target", target, *packages
    )


def windows_path(path):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


def set_up_windows(folder):
    """Makes a Windows 10 whose registry calls scripts plain text, and a virtual environment, as pipx and uv do."""
    python = fetch_python("win-64")
    variables = environment(
        WINEPREFIX=str(folder / "prefix"),
        WINEDEBUG="-all",
        WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml=;winemenubuilder.exe=;winedbg.exe=",
        WINEPATH=";".join(map(windows_path, (python, python / "Library/bin"))),
    )
    for name in ("DISPLAY", "PYTHONPATH"):
        variables.pop(name, None)
    (folder / "prefix").mkdir()
    # Wine's own processes would keep the output of the first command open for as long as they live.
    quiet = {"env": variables, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "check": True}
    subprocess.run(["wineserver", "--persistent"], **quiet)
    subprocess.run(["wine", "winecfg", "-v", "win10"], **quiet)
    subprocess.run(["wine", "reg", "add", r"HKCR\.js", "/v", "Content Type", "/d", "text/plain", "/f"], **quiet)

    library = folder / "bcryptprimitives.dll"
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu", "-shared", "-O3", "-s"]
    run(*zig, "-Wall", "-Wextra", "-Werror", Path(__file__).with_name("process_prng.c"), "-ladvapi32", "-o", library)
    shutil.copy(library, folder / "prefix/drive_c/windows/system32")

    venv = folder / "Zoë Müller/venv"
    run("wine", python / "python.exe", "-m", "venv", "--without-pip", windows_path(venv), env=variables)
    install(wheel_for("win_amd64"), "x86_64-pc-windows-msvc", venv / "Lib/site-packages")
    return System(["wine", venv / "Scripts/python.exe"], variables)


def set_up_arm(folder):
    """Makes an aarch64 Linux. QEMU_CPU chooses its processor."""
    install(wheel_for("aarch64"), "aarch64-manylinux_2_31", folder)
    python = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", fetch_python("linux-aarch64") / "bin/python"]
    return System(python, environment(PYTHONPATH=str(folder)))

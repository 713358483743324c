"""Installs and builds what peers.py runs, all inside .peers/."""

from __future__ import annotations

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".peers"
SOURCES = ROOT / "benches/peers"
PACKAGES = [
    "rltools==2.2.1",
    "mkl-include",
    "mkl-static",
    "stable-baselines3==2.9.2",
    "gymnasium==1.4.0",
    "torch==2.15.0",
    "matplotlib",
]
COMPILE = ["g++", "-std=c++17", "-Ofast", "-march=native", "-mprefer-vector-width=512"]


@dataclass
class Tools:
    python: Path
    rlkit: Path
    measure: Path
    ceiling: Path
    # By the BLAS that each build uses.
    rltools: dict[str, Path]
    rltools_sac: dict[str, Path]


def run(*command: str | Path) -> None:
    print("+", *command, file=sys.stderr)
    subprocess.run(command, check=True, stdout=sys.stderr)


def build(name: str, *command: str | Path) -> Path:
    if not (HOME / name).exists():
        run(*command, "-o", HOME / name)
    return HOME / name


def environment() -> Path:
    venv = HOME / "venv"
    if not (venv / "installed").exists():
        run(sys.executable, "-m", "venv", venv)
        run(venv / "bin/pip", "install", "--quiet", *PACKAGES)
        (venv / "installed").touch()
    return venv


def openblas() -> Path | None:
    prefix = HOME / "openblas"
    conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if conda and not (prefix / "lib/libopenblas.so").exists():
        channel = ["--override-channels", "-c", "conda-forge"]
        run(conda, "create", "-q", "-y", "-p", prefix, *channel, "openblas=0.3.34")
    return prefix if prefix.exists() else None


def rltools(venv: Path, source: str) -> dict[str, Path]:
    headers = next(venv.glob("lib/python*/site-packages/rltools/external/rl_tools/include"))
    command: list[str | Path] = [*COMPILE, "-I", headers, SOURCES / f"{source}.cpp"]
    archives = [venv / f"lib/libmkl_{part}.a" for part in ("intel_ilp64", "sequential", "core")]
    builds = {}
    if all(archive.exists() for archive in archives):
        flags = ["-DRL_TOOLS_BACKEND_ENABLE_MKL", "-DMKL_ILP64", f"-I{venv}/include"]
        flags += ["-Wl,--start-group", *map(str, archives), "-Wl,--end-group", "-lpthread", "-ldl"]
        builds["MKL"] = build(f"{source}-mkl", *command, *flags)
    if prefix := openblas():
        flags = ["-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS", f"-I{prefix}/include", f"-L{prefix}/lib"]
        flags += ["-lopenblas", f"-Wl,-rpath,{prefix}/lib"]
        builds["OpenBLAS"] = build(f"{source}-openblas", *command, *flags)
    else:
        print(
            "warning: RLtools' OpenBLAS build needs micromamba, mamba or conda. It is the faster "
            "one on some CPUs, so without it the ratios may flatter rlkit.",
            file=sys.stderr,
        )
    return builds


def install(rlkit: Path | None, venv: Path | None) -> Tools:
    HOME.mkdir(exist_ok=True)
    venv = venv or environment()
    if rlkit is None:
        run("cargo", "install", "--locked", "--force", "--path", ROOT, "--root", HOME)
    return Tools(
        python=venv / "bin/python",
        rlkit=rlkit or HOME / "bin/rlkit",
        measure=build("measure", "gcc", "-O2", SOURCES / "measure.c"),
        ceiling=build("ceiling", "gcc", "-O2", "-march=native", SOURCES / "fma_ceiling.c"),
        rltools=rltools(venv, "rltools_pendulum"),
        rltools_sac=rltools(venv, "rltools_pendulum_sac"),
    )

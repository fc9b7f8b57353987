#!/usr/bin/env python3
"""Splatsmith's development commands. Each does its own set-up, under .venv/."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from splatsmith.core.errors import SplatsmithError
from splatsmith.install.dependencies import (
    LOCK_FILE,
    PROJECT_FILES,
    TRAINER_EXTRAS,
    depends_on_torch_build,
    parse_package_name,
    read_dependencies,
)
from splatsmith.install.environment import TrainerEnvironment, get_venv_python
from splatsmith.install.installer import PackageSources, TrainerInstaller
from splatsmith.install.machine import GpuInfo, MachineInfo
from splatsmith.jobs import store
from splatsmith.jobs.context import execute_job
from splatsmith.jobs.status import JobStatus

ROOT = Path(__file__).resolve().parent
ENVIRONMENTS = ROOT / ".venv"
MANIFEST = tomllib.loads((ROOT / "blender_manifest.toml").read_text(encoding="utf-8"))
ADD_ON = (
    "__init__.py",
    "registration.py",
    "properties.py",
    "preferences.py",
    "jobs",
    "engine",
    "operators",
    "panels",
    "scene",
    "splatsmith",
)
BLENDERS = ("5.2", "5.3")
BLENDER_PYTHON = "3.13"
MAX_TRAINER_BYTES = 1e9
LOCK_HEADER = """\
# Written by `python3 dev.py lock`. Install Trainer, dev.py and CI use each list as constraints.
# The pins hold on Linux, Windows and macOS, for Python {python_version} and later.
"""
DEBIAN_PACKAGES = (
    "libegl1 libgl1 libgl1-mesa-dri libegl-mesa0 mesa-vulkan-drivers libsm6 libxfixes3 libxi6 "
    "libxkbcommon0 libxrender1 libxxf86vm1"
)


def run_command(*command: str | Path, cwd: Path = ROOT, **variables: str) -> None:
    status = subprocess.run(command, cwd=cwd, env=os.environ | variables).returncode
    if status:
        sys.exit(status)


def is_up_to_date(directory: Path, specification: list[str]) -> bool:
    """Return whether the environment in `directory` was completed for this `specification`."""
    record = directory / "requirements.txt"
    exists = record.exists() and get_venv_python(directory).exists()
    return exists and record.read_text().splitlines() == specification


@cache
def install_uv() -> Path:
    """Install the locked uv, beside pip, on the running Python. Return its executable."""
    directory = ENVIRONMENTS / "build"
    pins = [pin for pin in read_dependencies().get_trainer_pins() if pin.startswith("uv==")]
    if not is_up_to_date(directory, pins):
        run_command(sys.executable, "-m", "venv", "--clear", directory)
        run_command(get_venv_python(directory), "-m", "pip", "install", "--quiet", *pins)
        (directory / "requirements.txt").write_text("\n".join(pins))
    python: Path = get_venv_python(directory)
    return python.with_stem("uv")


def run_uv(*arguments: str | Path) -> None:
    # Like pip, trust the system's certificates: a proxy may sign with its own.
    run_command(install_uv(), "--quiet", *arguments, UV_SYSTEM_CERTS="1")


@cache
def find_python(version: str) -> str:
    """Return the executable of Python `version`: from PATH, pyenv, the Windows launcher or uv."""
    script = f"import sys; assert sys.version.startswith('{version}.'); print(sys.executable)"
    for launcher in (
        [f"python{version}"],
        ["py", f"-{version}"],
        [str(install_uv()), "run", "--no-project", "--python", version, "python"],
    ):
        if program := shutil.which(launcher[0]):
            # A pyenv shim needs PYENV_VERSION; .python-version would select the trainer's.
            variables = os.environ | {"PYENV_VERSION": version, "UV_SYSTEM_CERTS": "1"}
            command = [program, *launcher[1:], "-c", script]
            result = subprocess.run(command, env=variables, capture_output=True, text=True)
            if result.returncode == 0:
                return result.stdout.strip()
    sys.exit(
        f"Python {version} could not be found or downloaded. "
        f"Install it from python.org, or with `pyenv install {version}`, and run this again."
    )


def ensure_environment(name: str, python_version: str, requirements: list[str]) -> Path:
    """Return the Python of `.venv/name`, rebuilt if its version, requirements or pins changed."""
    directory = ENVIRONMENTS / name
    python: Path = get_venv_python(directory)
    pins = read_dependencies().pins[name]
    specification = [f"# Python {python_version}", *requirements, *pins]
    if not is_up_to_date(directory, specification):
        print(f"Setting up {directory}", flush=True)
        shutil.rmtree(directory, ignore_errors=True)
        run_uv("venv", "--no-project", "--python", find_python(python_version), directory)
        (directory / "constraints.txt").write_text("\n".join(pins))
        # uv splits the value of --constraints at spaces, so the path is relative.
        options = ("--directory", directory, "--constraints", "constraints.txt", "--python", python)
        run_uv("pip", "install", *options, "--compile-bytecode", *requirements)
        (directory / "requirements.txt").write_text("\n".join(specification))
    return python


def ensure_trainer_environment() -> Path:
    dependencies = read_dependencies()
    requirements = dependencies.get_requirements(("base", *TRAINER_EXTRAS, "dev"))
    return ensure_environment("trainer", dependencies.python_version, requirements)


def get_blender_requirements(version: str) -> list[str]:
    return [f"bpy=={version}.*", "pytest"]


def resolve_pins(requirements: list[str], constraints: Sequence[str] = ()) -> list[str]:
    """Resolve `requirements` to the newest wheels, for every platform and supported Python."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "requirements.in").write_text("\n".join(requirements))
        Path(directory, "constraints.txt").write_text("\n".join(constraints) or "uv")
        run_uv(
            *("pip", "compile", "--directory", directory, "requirements.in"),
            *("--constraints", "constraints.txt", "--output-file", "pins.txt"),
            *("--universal", "--python", sys.executable, "--python-version", BLENDER_PYTHON),
            *("--only-binary=:all:", "--no-header", "--no-annotate"),
        )
        return Path(directory, "pins.txt").read_text().splitlines()


def write_lock_file() -> None:
    dependencies = read_dependencies()
    trainer_pins = resolve_pins(dependencies.get_requirements(("base", *TRAINER_EXTRAS, "dev")))
    # PyPI has only the CUDA 13 build of torch, so the CUDA 12 variant is resolved without torch
    # and takes the pins of gsplat's other dependencies from the CUDA 13 variant.
    common_pins = [pin for pin in trainer_pins if not depends_on_torch_build(pin)]
    cuda12_requirements = dependencies.get_requirements(("base", "solve", "cuda"), cuda_major=12)
    cuda12_pins = resolve_pins(cuda12_requirements, common_pins)
    cuda12_names = set(map(parse_package_name, cuda12_pins))
    cuda12_pins += [
        pin
        for pin in resolve_pins(dependencies.get_requirements(["gsplat"]), trainer_pins)
        if not depends_on_torch_build(pin) and parse_package_name(pin) not in cuda12_names
    ]
    pins = {"trainer": trainer_pins, "trainer-cuda12": sorted(cuda12_pins, key=parse_package_name)}
    for version in BLENDERS:
        pins[f"bpy{version}"] = resolve_pins(get_blender_requirements(version))
    lines = [LOCK_HEADER.format(python_version=BLENDER_PYTHON)]
    for name, entries in pins.items():
        lines += [f'"{name}" = [', *(f'    "{entry}",' for entry in entries), "]\n"]
    (ROOT / LOCK_FILE).write_text("\n".join(lines), encoding="utf-8", newline="\n")
    print(ROOT / LOCK_FILE)


def ensure_blender_environment(version: str) -> Path:
    python = ensure_environment(f"bpy{version}", BLENDER_PYTHON, get_blender_requirements(version))
    probe = subprocess.run([python, "-c", "import bpy, gpu; gpu.init()"], capture_output=True)
    if probe.returncode:
        sys.exit(
            f"Blender {version} cannot start or finds no graphics driver. "
            f"On Debian or Ubuntu: sudo apt-get install {DEBIAN_PACKAGES}"
        )
    return python


def list_source_files() -> list[Path]:
    files = (file for part in ADD_ON for file in (ROOT / part, *sorted((ROOT / part).rglob("*"))))
    return [file for file in files if file.suffix in {".py", ".glsl"}]


def build_zip() -> Path:
    """Write the extension's zip."""
    target = ROOT / "dist" / f"{MANIFEST['id']}-{MANIFEST['version']}.zip"
    target.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        # PROJECT_FILES tell Install Trainer which Python and packages to install.
        for name in ("blender_manifest.toml", "LICENSE", *PROJECT_FILES):
            archive.write(ROOT / name, name)
        for file in list_source_files():
            archive.write(file, file.relative_to(ROOT))
        for entry in map(Path, MANIFEST["wheels"]):
            wheel = ENVIRONMENTS / entry
            if not wheel.exists():
                requirement = "==".join(entry.name.split("-")[:2])
                pip = install_uv().with_stem("python")
                run_command(
                    pip, "-m", "pip", "download", "-q", "--no-deps", "-d", wheel.parent, requirement
                )
            archive.write(wheel, entry)
    print(target)
    return target


def run_in_blender(version: str, *arguments: str | Path) -> None:
    """Run Blender's Python, telling it where the zip and the trainer are."""
    run_command(
        ensure_blender_environment(version),
        *arguments,
        SPLATSMITH_ZIP=str(build_zip()),
        SPLATSMITH_PYTHON=str(ensure_trainer_environment()),
    )


def run_tests(suite: str | None, options: list[str]) -> None:
    def get_pytest_arguments(directory: str) -> list[str]:
        named = any(option.startswith("tests") for option in options)
        return ["-m", "pytest", *([] if named else [directory]), *options]

    if suite in (None, "library"):
        run_command(ensure_trainer_environment(), *get_pytest_arguments("tests/library"))
    for version in BLENDERS:
        if suite in (None, version):
            run_in_blender(version, *get_pytest_arguments("tests/addon"))


def measure_disk_usage(*directories: Path) -> int:
    """Return the bytes of the files under `directories`, counting hard-linked files once."""
    files = (path.lstat() for directory in directories for path in directory.rglob("*"))
    return sum({file.st_ino: file.st_size for file in files}.values())


def check_install(compute_capability: str) -> None:
    """Run Install Trainer as for an NVIDIA GPU, check the result, and compile the CUDA kernels."""
    machine = MachineInfo(sys.platform, GpuInfo("NVIDIA GPU", 580, float(compute_capability)))
    with tempfile.TemporaryDirectory() as directory:
        installed = TrainerEnvironment(Path(directory))
        job = store.create_job(installed.data_directory, "install", "Trainer Set-up", {})
        try:
            execute_job(
                job,
                lambda context: TrainerInstaller(
                    context, installed, machine, PackageSources()
                ).install_environment(),
            )
        except SplatsmithError as error:
            sys.exit(str(error))
        if notices := JobStatus.read_from_job(job).notices:
            sys.exit(" ".join(notices))
        script = "import importlib.util as u; assert not u.find_spec('torch'), 'torch is installed'"
        run_command(installed.python_executable, "-I", "-c", script)
        run_command(
            *(installed.python_executable, "-E", "-m", "splatsmith"),
            *("doctor", "--compile-cuda", compute_capability),
            SPLATSMITH_DATA=directory,
            XDG_CACHE_HOME=str(Path(directory, "cache")),  # No kernel comes from an earlier run.
        )
        byte_count = measure_disk_usage(
            installed.venv_directory
        )  # Now with the bytecode of a first run.
        print(
            f"The packages take {byte_count / 1e6:.0f} MB; with uv, its cache and any private "
            f"Python, {measure_disk_usage(installed.root_directory) / 1e6:.0f} MB."
        )
        if byte_count >= MAX_TRAINER_BYTES:
            sys.exit(f"The packages must take less than {MAX_TRAINER_BYTES / 1e6:.0f} MB.")


def run_linters() -> None:
    python = ensure_trainer_environment()
    run_command(python, "-m", "ruff", "check")
    run_command(python, "-m", "ruff", "format", "--check")
    # The add-on's package takes its name from the checkout, which may be any name at all.
    package = ROOT / "build" / "typed" / "add_on"
    shutil.rmtree(package, ignore_errors=True)
    for file in list_source_files():
        copy = package / file.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, copy)
    mypy = ("-m", "mypy", "--explicit-package-bases", "--config-file", ROOT / "pyproject.toml")
    shutil.copy2(ROOT / "dev.py", package.parent)
    run_command(python, *mypy, package.name, "dev.py", cwd=package.parent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="make, train, prune, render and export a small scene")
    commands.add_parser("build", help="write dist/splatsmith-VERSION.zip")
    commands.add_parser("lint", help="run ruff and mypy")
    commands.add_parser("lock", help=f"write {LOCK_FILE} with the newest allowed versions")
    check = commands.add_parser("check-install", help="run Install Trainer and compile for CUDA")
    check.add_argument("--compute-capability", default="8.6", help="below 7.5 installs CUDA 12")
    tests = commands.add_parser("test", help="run the tests; other options go to pytest")
    tests.add_argument("--suite", choices=("library", *BLENDERS), help="run only this suite")
    commands.add_parser("bench", help="time every operator and command", add_help=False)
    arguments, options = parser.parse_known_args()
    if arguments.command == "test":
        run_tests(arguments.suite, options)
    elif arguments.command == "bench":
        run_in_blender(BLENDERS[0], ROOT / "benchmarks" / "run_all.py", *options)
    elif options:
        parser.error(f"unrecognized arguments: {' '.join(options)}")
    elif arguments.command == "check-install":
        check_install(arguments.compute_capability)
    elif arguments.command == "demo":
        run_in_blender(BLENDERS[-1], ROOT / "demo" / "run.py", ROOT / "demo-output")
    else:
        {"build": build_zip, "lint": run_linters, "lock": write_lock_file}[arguments.command]()


if __name__ == "__main__":
    main()

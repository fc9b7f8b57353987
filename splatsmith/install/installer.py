"""Install Trainer: builds the private environment with uv. Needs only the running Python."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.atomic_files import open_atomic_writer
from ..core.errors import SplatsmithError
from ..jobs.context import JobContext
from ..jobs.process import get_no_console_options, terminate_child_process
from .dependencies import depends_on_torch_build, parse_package_name
from .environment import TrainerEnvironment, get_venv_python
from .machine import GSPLAT_INSTALLED_BYTES, MachineInfo

# Files in site-packages that the trainer never loads: 90 MB with CUDA 13, 160 MB with CUDA 12.
_UNUSED_FILE_PATTERNS = (
    "nvidia/cu13/nvvm/bin/cicc*",  # nvcc's C++ front end. numba-cuda calls libnvvm.
    "nvidia/cuda_nvcc/bin/ptxas*",  # nvcc's assembler. The kernels are assembled by nvJitLink.
    "nvidia/cuda_nvrtc/*/*nvrtc*.alt.*",  # A second build of NVRTC.
    "zstandard/_cffi.*",  # The backend for PyPy.
)
_EXCLUDED_ENVIRONMENT_VARIABLES = (
    "PYTHONHOME",
    "PYTHONPATH",
    "VIRTUAL_ENV",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
)


@dataclass(frozen=True)
class PackageSources:
    """URLs of the package indexes. An empty string selects the default index."""

    package_index: str = ""
    torch_index: str = ""
    offline: bool = False  # Install only from the download cache.


def _compute_directory_size(directory: Path) -> int:
    """Return the total size in bytes, counting hard-linked files once."""
    sizes_by_inode = {}
    for parent, _, file_names in os.walk(directory):
        for name in file_names:
            with suppress(OSError):
                file_stat = Path(parent, name).lstat()
                sizes_by_inode[file_stat.st_ino] = file_stat.st_size
    return sum(sizes_by_inode.values())


def _supports_hard_links(directory: Path) -> bool:
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        source = Path(temporary_directory, "source")
        source.touch()
        try:
            source.with_name("link").hardlink_to(source)
        except OSError:
            return False
    return True


def _delete_directory(directory: Path) -> None:
    if directory.exists():
        shutil.rmtree(directory)


class TrainerInstaller:
    def __init__(
        self,
        job_context: JobContext,
        environment: TrainerEnvironment,
        machine: MachineInfo,
        sources: PackageSources,
    ) -> None:
        self.job_context = job_context
        self.environment = environment
        self.machine = machine
        self.sources = sources
        self.cache_directory = environment.root_directory / "cache"
        self.uv_executable = environment.root_directory / (
            "uv.exe" if sys.platform == "win32" else "uv"
        )
        self.python_install_directory = environment.root_directory / "python"
        self.dependencies = environment.dependencies
        self.pins = self.dependencies.get_trainer_pins(machine.cuda_major)
        self.expected_bytes = machine.installed_bytes
        self.stage, self.fraction = "Starting", 0.0
        self.environment_variables = {
            name: value
            for name, value in os.environ.items()
            if name not in _EXCLUDED_ENVIRONMENT_VARIABLES
        }
        self.environment_variables |= {
            "UV_CACHE_DIR": str(self.cache_directory),
            "UV_PYTHON_INSTALL_DIR": str(self.python_install_directory),
            "UV_LINK_MODE": "hardlink",  # The environment and the cache share their files.
            "UV_SYSTEM_CERTS": "1",  # A corporate proxy may use a private certificate authority.
            "NO_COLOR": "1",
        }
        if sources.package_index:
            self.environment_variables["UV_DEFAULT_INDEX"] = sources.package_index
            self.environment_variables["PIP_INDEX_URL"] = sources.package_index
        if sources.offline:
            self.environment_variables |= {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1"}

    def install_environment(self, *, add_gsplat: bool = False) -> None:
        """Rebuild the environment. It includes gsplat if `add_gsplat`, or if it did before."""
        environment, previous_record = self.environment, self.environment.read_record()
        if add_gsplat and not self.machine.cuda_build:
            raise SplatsmithError("gsplat needs an NVIDIA GPU with a driver that supports CUDA 12.")
        include_gsplat = bool(
            self.machine.cuda_build and (add_gsplat or previous_record.get("keep_gsplat"))
        )
        self.expected_bytes += GSPLAT_INSTALLED_BYTES * include_gsplat
        environment.write_record(previous_record)  # Writes the marker; the old trainer still works.
        has_hard_links = _supports_hard_links(environment.root_directory)
        if previous_record.get("requested_python") != self.dependencies.python_version:
            previous_record = self._delete_previous_python(previous_record)
        self._check_disk_space(has_hard_links)
        environment.write_record(previous_record | {"complete": False})
        self._fetch_uv()
        self.stage = "Setting up Python"
        base_python = self._resolve_base_python(previous_record)
        version_output = self._run_command(
            base_python, "-I", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"
        )
        record = environment.get_specification() | {
            "base_python": str(base_python),
            "version": version_output.split()[-1],
            "cuda_major": self.machine.cuda_major,
            "cuda_build": self.machine.cuda_build or previous_record.get("cuda_build"),
            "keep_gsplat": previous_record.get("keep_gsplat", False),
        }
        _delete_directory(environment.venv_directory)
        self._evict_stale_downloads(previous_record, record)
        environment.write_record(record)
        self._run_command(
            self.uv_executable,
            "venv",
            "--no-project",
            "--python",
            base_python,
            environment.venv_directory,
        )
        self._install_packages()
        # Recorded before gsplat's download, so that cancelling that leaves a working trainer.
        self._write_complete_record(record)
        if include_gsplat and self._install_gsplat():
            self._write_complete_record(record | {"keep_gsplat": True, "has_gsplat": True})
        self._delete_unused_files()
        if not has_hard_links:  # The cache is a second copy of the environment.
            _delete_directory(self.cache_directory)

    def _delete_unused_files(self) -> None:
        """Delete `_UNUSED_FILE_PATTERNS` from the environment, and their links in uv's cache."""
        library_pattern = "Lib" if sys.platform == "win32" else "lib/python*"
        unused_files = [
            file
            for pattern in _UNUSED_FILE_PATTERNS
            for file in self.environment.venv_directory.glob(
                f"{library_pattern}/site-packages/{pattern}"
            )
        ]
        inodes = {file.stat().st_ino for file in unused_files if file.stat().st_nlink > 1}
        if inodes:
            cached_files = (file for file in self.cache_directory.rglob("*") if file.is_file())
            unused_files += [file for file in cached_files if file.stat().st_ino in inodes]
        for file in unused_files:
            with suppress(OSError):
                file.unlink()

    def _delete_previous_python(self, previous_record: dict[str, Any]) -> dict[str, Any]:
        """Delete all that was installed for another .python-version. Return the new record."""
        record = {
            "requested_python": self.dependencies.python_version,
            "keep_gsplat": previous_record.get("keep_gsplat", False),
        }
        self.job_context.report_progress(
            "Deleting the previous trainer" if previous_record else self.stage
        )
        self.environment.write_record(previous_record | {"complete": False})
        for directory in (
            self.environment.venv_directory,
            self.cache_directory,
            self.python_install_directory,
        ):
            _delete_directory(directory)
        self.environment.write_record(record)
        return record

    def _evict_stale_downloads(
        self, previous_record: dict[str, Any], record: dict[str, Any]
    ) -> None:
        """Delete the cached packages that the environment described by `record` cannot use."""
        if any(
            previous_record.get(key) not in (None, record[key]) for key in ("version", "cuda_build")
        ):
            _delete_directory(self.cache_directory)
        elif stale_pins := self.environment.find_stale_pins(previous_record):
            self._run_command(
                self.uv_executable, "cache", "clean", *map(parse_package_name, stale_pins)
            )

    def _write_complete_record(self, record: dict[str, Any]) -> None:
        """Only installed packages' pins are recorded: no other pin makes the trainer outdated."""
        installed = self._list_installed_packages()
        pins = [pin for pin in self.pins if parse_package_name(pin) in installed]
        self.environment.write_record(record | {"complete": True, "pins": pins})

    def _list_installed_packages(self) -> dict[str, str]:
        """Return the `name==version` of each installed package, by name."""
        output = self._run_command(
            self.uv_executable, "pip", "freeze", "--python", self.environment.python_executable
        )
        pins = re.findall(r"^[\w.-]+==\S+", output, re.MULTILINE)
        return {parse_package_name(pin): pin for pin in pins}

    def _check_disk_space(self, has_hard_links: bool) -> None:
        required_bytes = self.expected_bytes - _compute_directory_size(self.cache_directory)
        if not has_hard_links:
            required_bytes += self.expected_bytes - _compute_directory_size(
                self.environment.venv_directory
            )
        free_bytes = shutil.disk_usage(self.environment.root_directory).free
        if free_bytes < required_bytes:
            raise SplatsmithError(
                f"The trainer needs {required_bytes / 1e9:.1f} GB in "
                f"{self.environment.data_directory}, and only {free_bytes / 1e9:.1f} GB is free. "
                "Free disk space, or choose another Data Folder."
            )

    def _fetch_uv(self) -> None:
        """Extract the pinned uv executable from its wheel, unless that version is present."""
        self.stage = "Downloading uv"
        pin = next(pin for pin in self.dependencies.get_trainer_pins() if pin.startswith("uv=="))
        with suppress(OSError):
            succeeded, output = self._run_subprocess([self.uv_executable, "--version"], {})
            if succeeded and pin.removeprefix("uv==") in output.split():
                return
        with tempfile.TemporaryDirectory(
            dir=self.environment.root_directory
        ) as temporary_directory:
            python = Path(sys.executable)
            if not importlib.util.find_spec("pip"):  # A Linux distribution's Blender may lack it.
                self._run_command(python, "-m", "venv", Path(temporary_directory, "pip"))
                python = get_venv_python(Path(temporary_directory, "pip"))
            pip_arguments = (
                "--no-deps",
                "--only-binary=:all:",
                "--no-cache-dir",
                "--no-input",
                pin,
            )
            self._run_command(
                python, "-m", "pip", "download", "--dest", temporary_directory, *pip_arguments
            )
            with zipfile.ZipFile(next(Path(temporary_directory).glob("uv-*.whl"))) as wheel:
                executable_member = next(
                    member
                    for member in wheel.namelist()
                    if member.endswith(f"/scripts/{self.uv_executable.name}")
                )
                with open_atomic_writer(self.uv_executable) as file:
                    file.write(wheel.read(executable_member))
        self.uv_executable.chmod(0o755)

    def _resolve_base_python(self, previous_record: dict[str, Any]) -> Path:
        """Return the interpreter to create the virtual environment from.

        A private Python is preferred: it survives Blender's updates, and has the C headers that
        gsplat needs. The fallbacks are the same version on the system, then the running Python.
        A repair keeps the interpreter in `previous_record`; offline, it keeps at least its version,
        because the cached wheels match no other.
        """
        if "base_python" in previous_record and Path(previous_record["base_python"]).exists():
            return Path(previous_record["base_python"])
        version = self.dependencies.python_version
        if self.sources.offline:
            version = previous_record.get("version", version)
        find_command = (self.uv_executable, "python", "find", "--system", "--no-project", version)
        with suppress(SplatsmithError):
            self._run_command(
                self.uv_executable, "python", "install", "--no-bin", "--no-registry", version
            )
            return Path(self._run_command(*find_command, "--managed-python").splitlines()[-1])
        with suppress(SplatsmithError):
            python = Path(self._run_command(*find_command, "--no-managed-python").splitlines()[-1])
            print(f"No private Python could be downloaded, so the trainer is built on {python}.")
            return python
        print(f"Python {version} is unavailable, so the trainer is built on Blender's Python.")
        return Path(sys.executable).resolve()

    def _get_requirements(self, *groups: str) -> list[str]:
        return self.dependencies.get_requirements(groups, self.machine.cuda_major)

    def _install_packages(self) -> None:
        self._install_requirements(
            "Installing the trainer", self._get_requirements("base"), self.pins
        )
        # CPU training does not need the other groups, so their failures are only notices.
        try:
            if self.machine.cuda_build:
                self._install_requirements(
                    "Installing the CUDA compiler", self._get_requirements("cuda"), self.pins
                )
        except SplatsmithError as error:
            self.job_context.report_notice(
                f"{error} Until the trainer is repaired, training uses the CPU."
            )
        try:
            self._install_requirements(
                "Installing the camera solver", self._get_requirements("solve"), self.pins
            )
        except SplatsmithError as error:
            self.job_context.report_notice(
                f"{error} Until the trainer is repaired, cameras cannot be solved."
            )

    def _install_gsplat(self) -> bool:
        """Install the extra `gsplat`, and return whether that succeeded."""
        # With `cuda`, so that numba-cuda's compiler follows the CUDA libraries that torch selects.
        requirements, pins = self._get_requirements("gsplat", "cuda"), self.pins
        try:
            if index_url := self.sources.torch_index or self.machine.torch_index_url:
                # That index has few versions of torch's dependencies. The next step pins them.
                torch_requirements, torch_pins = (
                    [entry for entry in entries if parse_package_name(entry) == "torch"]
                    for entries in (requirements, pins)
                )
                self._install_requirements(
                    "Installing PyTorch", torch_requirements, torch_pins, index_url
                )
                pins = [pin for pin in pins if not depends_on_torch_build(pin)]
                pins.append(self._list_installed_packages()["torch"])
            self._install_requirements("Installing gsplat", requirements, pins)
        except SplatsmithError as error:
            self.job_context.report_notice(f"{error} The trainer works without gsplat.")
            return False
        return True

    def _install_requirements(
        self, stage: str, packages: list[str], pins: list[str], index_url: str | None = None
    ) -> None:
        """Install `packages`, constrained by `pins`. Tries the cache first, for offline repairs."""
        self.stage = stage
        root = self.environment.root_directory
        (root / "constraints.txt").write_text("\n".join(pins), encoding="utf-8")
        # uv splits the value of --constraints at spaces, so the path is relative.
        constraints = ("--directory", str(root), "--constraints", "constraints.txt")
        target = ("--python", str(self.environment.python_executable), "--only-binary=:all:")
        command = (str(self.uv_executable), "pip", "install", *constraints, *target, *packages)
        variables = {"UV_DEFAULT_INDEX": index_url} if index_url else {}
        if not self._try_command(*command, UV_OFFLINE="1", **variables):
            self._run_command(*command, **variables)

    def _try_command(self, *command: str | Path, **extra_variables: str) -> bool:
        """Run `command`, and return whether it succeeded. Its output is logged only on success."""
        try:
            succeeded, output = self._run_subprocess(command, extra_variables)
        except OSError:
            return False
        if succeeded:
            print(output)
        return succeeded

    def _run_command(self, *command: str | Path, **extra_variables: str) -> str:
        """Run `command`, and log and return its output. Raise SplatsmithError if it fails."""
        succeeded, output = self._run_subprocess(command, extra_variables)
        print(output)
        if not succeeded:
            raise SplatsmithError(f"{self.stage} failed: {self._describe_failure(output)}.")
        return output

    def _run_subprocess(
        self, command: Sequence[str | Path], extra_variables: dict[str, str]
    ) -> tuple[bool, str]:
        """Run `command` while reporting progress. Return (succeeded, stdout and stderr)."""
        with subprocess.Popen(
            command,
            env=self.environment_variables | extra_variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **get_no_console_options(),
        ) as child:
            try:
                while True:
                    self.job_context.report_progress(self.stage, self.fraction)
                    with suppress(subprocess.TimeoutExpired):
                        output = child.communicate(timeout=1)[0].decode(errors="replace")
                        return child.returncode == 0, output.strip()
                    # Rounded, because a tiny fraction would give a huge remaining-time estimate.
                    cached_bytes = _compute_directory_size(self.cache_directory)
                    self.fraction = min(round(cached_bytes / self.expected_bytes, 2), 0.98)
            finally:
                terminate_child_process(child)

    def _describe_failure(self, output: str) -> str:
        if re.search("No space left|not enough space", output):
            return "the disk is full"
        if self.sources.offline:
            return "it needs a download, and Blender's online access is off"
        if re.search("(?i)certificate", output):
            return "the package index's certificate is not trusted"
        if re.search("(?i)failed to fetch|connect|timed out|dns error", output):
            return "the package index cannot be reached; check the connection, or set a mirror"
        if re.search("No solution found|No matching distribution", output):
            return "the package index has no version for this system and this Python"
        return "see the job's log"

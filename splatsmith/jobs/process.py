"""Starting and killing the process of a job."""

import hashlib
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.errors import SplatsmithError
from .directory import Job

_LIBRARY_DIRECTORY = Path(__file__).resolve().parent.parent
_CREATE_NEW_PROCESS_GROUP, _CREATE_NO_WINDOW = 0x200, 0x8000000  # Windows' creation flags


def get_machine_id() -> str:
    """Identify the host and PID namespace within which a process id is valid."""
    namespace = Path("/proc/self/ns/pid")
    return f"{platform.node()} {namespace.readlink() if namespace.is_symlink() else ''}"


def get_no_console_options() -> dict[str, Any]:
    """Return the `subprocess` options that prevent a console window on Windows."""
    return {"creationflags": _CREATE_NO_WINDOW} if sys.platform == "win32" else {}


def ensure_library_snapshot(data_directory: Path) -> Path:
    """Return a content-addressed copy of the library, which an update cannot change under a job."""
    files = [
        _LIBRARY_DIRECTORY.parent / "pyproject.toml",
        *sorted(_LIBRARY_DIRECTORY.rglob("*.py")),
    ]
    contents = {file.relative_to(_LIBRARY_DIRECTORY.parent): file.read_bytes() for file in files}
    digest = hashlib.sha256()
    for name, content in contents.items():
        digest.update(f"{name.as_posix()} {len(content)} ".encode() + content)
    snapshot = data_directory / "library" / digest.hexdigest()[:16]
    if not snapshot.exists():
        snapshot.parent.mkdir(parents=True, exist_ok=True)
        staging_directory = Path(tempfile.mkdtemp(dir=snapshot.parent))
        try:
            for name, content in contents.items():
                (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
                (staging_directory / name).write_bytes(content)
            staging_directory.rename(snapshot)
        except OSError:
            shutil.rmtree(staging_directory, ignore_errors=True)
            if not snapshot.exists():  # Otherwise another process created it first.
                raise
    return snapshot


def delete_stale_library_snapshots(data_directory: Path) -> None:
    """Delete the snapshots of other library versions. No job may be running."""
    current = ensure_library_snapshot(data_directory)
    for marker in current.parent.glob("*/splatsmith/__init__.py"):
        if marker.parents[1] != current:
            shutil.rmtree(marker.parents[1], ignore_errors=True)


def build_python_command(python_executable: Path, job: Job, module_name: str) -> list[str]:
    """Return the command that runs `module_name` on a job, from within a library snapshot."""
    # -E: Blender's own PYTHONHOME or PYTHONPATH would break another interpreter.
    return [str(python_executable), "-E", "-u", "-X", "utf8", "-m", module_name, str(job.directory)]


def launch_job_process(
    job: Job, command: list[str], data_directory: Path
) -> "subprocess.Popen[bytes]":
    """Start a detached process in a library snapshot, with its output sent to the job's log."""
    job.check_no_symlinks()
    job.clear_requests("pause", "cancel")
    popen_options: dict[str, Any] = {"start_new_session": True}
    if sys.platform == "win32":
        popen_options = {"creationflags": _CREATE_NEW_PROCESS_GROUP | _CREATE_NO_WINDOW}
    popen_options |= {
        "cwd": ensure_library_snapshot(data_directory),
        "env": os.environ | {"SPLATSMITH_DATA": str(data_directory)},
    }
    with job.log_path.open("ab") as log:
        try:
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **popen_options
            )
        except OSError as error:
            raise SplatsmithError(
                f"{command[0]} could not be started: {error.strerror}."
            ) from error


def kill_process_tree(pid: int) -> None:
    """Kill a job's process and its descendants."""
    if sys.platform == "win32":
        subprocess.run(
            ["taskkill", "/T", "/F", "/PID", str(pid)],
            capture_output=True,
            **get_no_console_options(),
        )
        return
    # A job that a script started may not lead its process group.
    for send_signal in (os.killpg, os.kill):
        with suppress(ProcessLookupError, PermissionError):
            send_signal(pid, signal.SIGKILL)
            return


def terminate_child_process(child: "subprocess.Popen[bytes]") -> None:
    """Kill a job's subprocess, with its descendants on Windows, and wait for its exit."""
    if child.poll() is None:
        kill_process_tree(child.pid)
        child.wait()


def kill_orphaned_processes(pid: int) -> None:
    """Kill the rest of an exited process's group. Its id is not reused while a member lives."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)

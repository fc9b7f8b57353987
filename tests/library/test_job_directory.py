import json
import os
import signal
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from job_support import SPECIAL_CHARACTER_NAME, list_live_processes, wait_until
from synthetic_data import create_random_gaussians

from splatsmith.core.errors import SplatsmithError
from splatsmith.job_types import load_job_type
from splatsmith.jobs import arrays, lock, monitor, process, store
from splatsmith.jobs.context import JobContext, JobStopped, execute_job
from splatsmith.jobs.directory import Job
from splatsmith.jobs.status import JobStatus

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def job(tmp_path):
    return Job.create_in_directory(
        tmp_path / SPECIAL_CHARACTER_NAME, "train", SPECIAL_CHARACTER_NAME, {"number": 1}
    )


def update_description(job, **changes):
    file = job.directory / "job.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def start_monitored_job(job, body):
    """Start a real process whose job function has the source `body`, and return its monitor."""
    script = (
        "import os, pathlib, subprocess, sys, time\n"
        "from splatsmith.jobs.directory import Job\n"
        "from splatsmith.jobs.context import execute_job\n"
        f"def run_job(run): {body}\n"
        "execute_job(Job.open_directory(pathlib.Path(sys.argv[1])), run_job)"
    )
    job_monitor = monitor.JobMonitor(job)
    job_monitor.start_job([sys.executable, "-c", script, str(job.directory)], job.directory.parent)
    wait_until(
        lambda: (
            job_monitor.poll_status() is not None
            and (job_monitor.status.progress_event or not job_monitor.is_running)
        )
    )
    return job_monitor


def wait_until_ended(job_monitor):
    wait_until(lambda: job_monitor.poll_status() is not None and not job_monitor.is_running)
    return job_monitor.status


def test_job_description_round_trips(job):
    assert Job.open_directory(job.directory) == job


def test_newer_format_version_is_rejected(job):
    update_description(job, version=99)
    with pytest.raises(SplatsmithError, match=r"format 99.*Update Splatsmith"):
        Job.open_directory(job.directory)


@pytest.mark.parametrize(
    "changes", [{"id": "../x"}, {"kind": "a.b"}, {"format": "other"}, {"version": "1"}]
)
def test_invalid_description_is_rejected(job, changes):
    update_description(job, **changes)
    with pytest.raises(SplatsmithError, match="is not a job"):
        Job.open_directory(job.directory)


@pytest.mark.parametrize("kind", ["install", "training_loop"])
def test_unknown_job_type_is_rejected(job, kind):
    update_description(job, kind=kind)
    with pytest.raises(SplatsmithError, match="cannot run a job of type"):
        load_job_type(Job.open_directory(job.directory).kind)


def test_non_empty_directory_is_rejected(tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(SplatsmithError, match="new or empty directory"):
        Job.create_in_directory(tmp_path, "train", "", {})


def test_symlink_in_job_directory_is_rejected(job, tmp_path):
    job.events_path.symlink_to(tmp_path / "outside")
    with pytest.raises(SplatsmithError, match="is a link"):
        execute_job(job, lambda job_context: None)
    assert not (tmp_path / "outside").exists()


def test_running_state_is_derived_from_the_lock(job):
    def run_job(job_context):
        assert JobStatus.read_from_job(job).state == "running"
        with pytest.raises(SplatsmithError, match="already running"):
            execute_job(job, run_job)
        return {"answer": np.int64(42)}

    execute_job(job, run_job)
    assert (JobStatus.read_from_job(job).state, JobStatus.read_from_job(job).summary) == (
        "finished",
        {"answer": 42},
    )
    JobContext(job).emit_event("started", pid=os.getpid())
    assert JobStatus.read_from_job(job).state == "failed"


def test_truncated_event_line_is_skipped(job):
    job.events_path.write_text('{"event": "started"}\n{"event": "progr')
    status = JobStatus.read_from_job(job)
    assert "interrupted" in status.error_message
    execute_job(job, lambda job_context: job_context.report_notice("Here."))
    status.refresh_state()
    assert (status.state, status.notices) == ("finished", ["Here."])


@pytest.mark.parametrize(("request_", "state"), [("pause", "paused"), ("cancel", "cancelled")])
def test_stop_request_takes_effect_at_the_next_report(job, request_, state):
    job.send_request(request_)
    with pytest.raises(JobStopped):
        execute_job(job, lambda job_context: job_context.report_progress("Working"))
    assert (JobStatus.read_from_job(job).state, job.get_pending_requests()) == (state, set())


def test_unexpected_error_gives_a_message_and_logs_the_traceback(job):
    with pytest.raises(SplatsmithError, match="unexpected ZeroDivisionError"):
        execute_job(job, lambda job_context: 1 / 0)
    assert "Traceback" in JobStatus.read_from_job(job).format_report()


def test_remaining_time_follows_the_progress_rate(job, monkeypatch):
    job_context = JobContext(job)
    for now, fraction in ((100, 0.5), (110, 0.6)):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        job_context.report_progress("Working", fraction)
    assert JobStatus.read_from_job(job).progress_event["left"] == pytest.approx(40)


@on_linux
def test_cancel_kills_an_unresponsive_job_and_its_subprocesses(job, monkeypatch):
    monkeypatch.setattr(monitor, "CANCEL_GRACE_SECONDS", 0.1)
    first = start_monitored_job(
        job, "subprocess.Popen(['sleep', '600']); run.report_progress('x'); time.sleep(600)"
    )
    session = first.status.started_event["pid"]
    assert len(list_live_processes(session)) == 2
    later = monitor.JobMonitor(job)  # As after a restart of Blender.
    later.request_stop("cancel")
    assert wait_until_ended(later).state == "cancelled"
    wait_until(lambda: not list_live_processes(session), 10)
    assert wait_until_ended(first).state == "cancelled"


@on_linux
def test_killed_job_is_reported_and_leaves_no_subprocesses(job):
    job_monitor = start_monitored_job(
        job, "subprocess.Popen(['sleep', '600']); run.report_progress('x'); time.sleep(600)"
    )
    os.kill(job_monitor.status.started_event["pid"], signal.SIGKILL)
    assert "was killed" in wait_until_ended(job_monitor).error_message
    assert JobStatus.read_from_job(job).error_message == job_monitor.status.error_message
    wait_until(lambda: not list_live_processes(job_monitor.status.started_event["pid"]), 10)


def test_crash_reports_the_exit_status(job):
    assert (
        "exit status 7" in wait_until_ended(start_monitored_job(job, "os._exit(7)")).error_message
    )


def test_job_without_events_times_out(job):
    job_monitor = start_monitored_job(
        job, "run.timeout_seconds = 0.2; run.report_progress('x'); time.sleep(600)"
    )
    assert "timed out" in wait_until_ended(job_monitor).error_message
    assert not job.is_running()


def test_startup_failure_reports_the_last_log_line(job):
    job_monitor = monitor.JobMonitor(job)
    job_monitor.start_job(
        [sys.executable, "-c", "print('I am something else')"], job.directory.parent
    )
    assert (
        "without starting the job: I am something else"
        in wait_until_ended(job_monitor).error_message
    )


def test_only_delivered_jobs_are_deletable(tmp_path):
    (tmp_path / "jobs" / "holiday").mkdir(parents=True)
    finished, linked, paused = (
        store.create_job(tmp_path, "train", SPECIAL_CHARACTER_NAME, {}) for _ in range(3)
    )
    for job in (finished, linked):
        execute_job(job, lambda job_context: None)
    store.get_link_record_path(tmp_path, linked).parent.mkdir()
    store.get_link_record_path(tmp_path, linked).touch()
    paused.checkpoint_path.touch()
    jobs = store.list_jobs(tmp_path)
    assert jobs == [paused, linked, finished]
    assert [job for job in jobs if store.is_deletable(tmp_path, JobStatus.read_from_job(job))] == [
        finished
    ]


def test_library_snapshot_is_unaffected_by_an_update(tmp_path, monkeypatch):
    library = tmp_path / "add-on" / "splatsmith"
    library.mkdir(parents=True)
    (library.parent / "pyproject.toml").touch()
    monkeypatch.setattr(process, "_LIBRARY_DIRECTORY", library)
    copies = []
    for text in ("old", "old", "new"):
        (library / "__init__.py").write_text(text)
        copies.append(process.ensure_library_snapshot(tmp_path))
    assert copies[0] == copies[1] != copies[2]
    assert (copies[0] / "splatsmith/__init__.py").read_text() == "old"
    process.delete_stale_library_snapshots(tmp_path)
    assert [copy.exists() for copy in copies] == [False, False, True]


def test_preview_is_capped_to_the_most_visible_splats(job, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_PREVIEW_SPLATS", 10)
    gaussians = create_random_gaussians(100, antialiased=True)
    gaussians.opacities[10:] = 0.001
    arrays.save_preview(job.preview_path, gaussians)
    preview = arrays.load_preview(job.preview_path)
    assert (len(preview), preview.sh_degree, preview.antialiased) == (10, 0, True)
    assert set(preview.opacities) == set(gaussians.opacities[:10])


def test_checkpoint_is_never_unpickled(job):
    np.savez(job.checkpoint_path, table=np.array([{}], object))
    with pytest.raises(SplatsmithError, match="damaged"):
        arrays.load_arrays(job.checkpoint_path)


@pytest.mark.parametrize(
    ("system", "expected_suffix"),
    [
        ("win32", "Local/Splatsmith"),
        ("darwin", "Library/Application Support/Splatsmith"),
        ("linux", ".local/share/splatsmith"),
    ],
)
def test_data_directory_depends_on_the_platform(monkeypatch, system, expected_suffix):
    monkeypatch.setattr(store, "sys", SimpleNamespace(platform=system))
    monkeypatch.setenv("LOCALAPPDATA", "/somewhere/Local")
    for name in ("SPLATSMITH_DATA", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert store.get_data_directory().as_posix().endswith(expected_suffix)


def test_windows_locks_through_msvcrt(job, monkeypatch):
    holders = set()

    def simulate_locking(descriptor, mode, size):
        if mode == "unlock":
            holders.remove(descriptor)
        elif holders:
            raise PermissionError
        else:
            holders.add(descriptor)

    msvcrt = SimpleNamespace(locking=simulate_locking, LK_NBLCK="lock", LK_UNLCK="unlock")
    monkeypatch.setitem(sys.modules, "msvcrt", msvcrt)
    monkeypatch.setattr(lock, "sys", SimpleNamespace(platform="win32"))
    assert execute_job(job, lambda job_context: {"running": job.is_running()}) == {"running": True}
    assert not job.is_running() and not holders


def test_windows_launches_without_a_console_and_kills_the_tree(job, monkeypatch):
    calls = []
    monkeypatch.setattr(process, "sys", SimpleNamespace(platform="win32"))
    for name in ("Popen", "run"):
        monkeypatch.setattr(process.subprocess, name, lambda *a, **k: calls.append((a[0], k)))
    process.launch_job_process(job, ["python.exe"], job.directory.parent)
    process.kill_process_tree(1234)
    assert calls[0][1]["creationflags"] == 0x8000200 and "start_new_session" not in calls[0][1]
    assert calls[1][0] == ["taskkill", "/T", "/F", "/PID", "1234"]

import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from job_support import SPECIAL_CHARACTER_NAME, wait_until, write_sphere_capture
from simulator import SimulatedCudaDriver

from splatsmith import formats
from splatsmith.cli import main
from splatsmith.install import cuda_driver
from splatsmith.jobs import arrays, store
from splatsmith.jobs.directory import Job
from splatsmith.jobs.status import JobStatus, read_events
from splatsmith.raster.gpu.cuda import driver

ROOT = Path(__file__).parents[2]
STEPS, SPLATS = 400, 300
OPTIONS = ["--preset", "draft", "--splats", str(SPLATS), "--holdout", "4", "--device", "cpu"]

# The real command, with a checkpoint every 25 steps, which executes sys.argv[1] after every step.
FAULT_INJECTION_SCRIPT = """
import os, signal, sys
import numpy as np
from splatsmith.cli import main
from splatsmith.jobs import context
from splatsmith.job_types import training_loop

def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)

def kill_during_next_checkpoint():
    def write_half(file, **arrays):
        file.write(b"PK" * 1000)
        file.flush()
        kill_process()
    np.savez = write_half

def handle_requests(self, original=training_loop._TrainingLoop.handle_requests):
    job, step = self.job, self.trainer.get_status().step
    if step % 25 == 0:
        self.job_context.pending_requests.add("checkpoint")
    original(self)
    exec(sys.argv[1])

context._REPORT_INTERVAL_SECONDS = 0
training_loop._TrainingLoop.handle_requests = handle_requests
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLATSMITH_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return write_sphere_capture(tmp_path_factory.mktemp("capture") / SPECIAL_CHARACTER_NAME)


def build_train_arguments(capture, output, *extra_arguments, steps=STEPS):
    return [
        "train",
        *map(str, [capture, "-o", output, *OPTIONS, "--steps", steps, *extra_arguments]),
    ]


def run_with_fault(fault_source, arguments, prefix=()):
    command = [*prefix, sys.executable, "-c", FAULT_INJECTION_SCRIPT, fault_source, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def read_summary(job_directory):
    return JobStatus.read_from_job(Job.open_directory(job_directory)).summary


@pytest.fixture(scope="module")
def uninterrupted_summary(capture, tmp_path_factory):
    job_directory = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPLATSMITH_DATA", str(job_directory / "data"))
        assert (
            main(
                build_train_arguments(
                    capture, job_directory / "out.ply", "--job", job_directory / "job"
                )
            )
            == 0
        )
    return read_summary(job_directory / "job")


def test_train_writes_and_scores_the_output_and_deletes_the_job(
    capture, tmp_path, data_directory, capsys
):
    output = tmp_path / f"{SPECIAL_CHARACTER_NAME}.spz"
    assert main(build_train_arguments(capture, output)) == 0
    captured = capsys.readouterr()
    assert len(formats.read_splats(output)) == SPLATS
    assert (
        float(captured.out.split("PSNR ")[1].split()[0]) > 18
        and "on 4 of the photos" in captured.out
    )
    assert f"Training 1/{STEPS}" in captured.err
    assert not list(data_directory.glob("*/*"))


def test_terminal_shows_a_progress_bar(capture, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(build_train_arguments(capture, tmp_path / "out.ply", steps=20)) == 0
    assert "% |" in capsys.readouterr().err


def sample_kill_steps():
    """One seeded step in each fifth of the run: densification, pruning and fine-tuning."""
    rng, fifth = random.Random(7), STEPS // 5
    return [rng.randrange(start + 1, start + fifth) for start in range(0, STEPS, fifth)]


@pytest.mark.parametrize(
    "fault_source",
    [
        *(f"if step == {step}: kill_process()" for step in sample_kill_steps()),
        "if step == 230: kill_during_next_checkpoint()",
    ],
)
def test_killed_job_resumes_to_the_uninterrupted_score(
    capture, uninterrupted_summary, tmp_path, fault_source
):
    job_directory, output = tmp_path / SPECIAL_CHARACTER_NAME, tmp_path / "out.ply"
    assert (
        run_with_fault(
            fault_source, build_train_arguments(capture, output, "--job", job_directory)
        ).returncode
        == -signal.SIGKILL
    )
    job = Job.open_directory(job_directory)
    reached, event_count = (
        JobStatus.read_from_job(job).progress_event["step"],
        len(read_events(job)),
    )
    assert JobStatus.read_from_job(job).state == "failed" and not output.exists()
    assert main(["resume", str(job_directory)]) == 0
    first = next(event["step"] for event in read_events(job)[event_count:] if "step" in event)
    assert reached - 25 < first <= reached + 1
    assert read_summary(job_directory)["psnr"] == pytest.approx(
        uninterrupted_summary["psnr"], abs=0.2
    )
    assert len(formats.read_splats(output)) == SPLATS and not list(job_directory.glob(".*"))


def test_finish_request_survives_an_interruption(capture, tmp_path):
    job_directory, output = tmp_path / "job", tmp_path / "out.ply"
    fault_source = "if step == 60: job.send_request('finish')\nif step == 130: kill_process()"
    run_with_fault(
        fault_source,
        build_train_arguments(capture, output, "--job", job_directory, steps=1_000_000),
    )
    assert main(["resume", str(job_directory)]) == 0
    assert (
        max(event.get("step", 0) for event in read_events(Job.open_directory(job_directory))) < 2000
    )
    assert 0 < len(formats.read_splats(output)) <= SPLATS
    whole = build_train_arguments(capture, output, "--job", tmp_path / "whole", steps=1_000_000)
    run_with_fault(fault_source.splitlines()[0], whole)
    assert read_summary(job_directory)["psnr"] == pytest.approx(
        read_summary(tmp_path / "whole")["psnr"], abs=0.2
    )


def test_sigterm_pauses_and_prints_the_resume_command(capture, tmp_path, data_directory, capsys):
    output = tmp_path / "out.ply"
    command = [
        sys.executable,
        "-m",
        "splatsmith",
        *build_train_arguments(capture, output, steps=1_000_000),
    ]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as child:
        try:
            wait_until(
                lambda: any(
                    JobStatus.read_from_job(job).progress_event.get("step")
                    for job in store.list_jobs(data_directory)
                )
            )
            child.send_signal(signal.SIGTERM)
            captured = child.communicate(timeout=300)[1]
        finally:
            child.kill()
    (job,) = store.list_jobs(data_directory)
    assert child.returncode == 130 and "To continue: splatsmith resume" in captured
    assert main(["resume", "--clear"]) == 0 and capsys.readouterr().out.startswith("paused")
    assert main(["resume", str(job.directory), "--finish"]) == 0 and output.exists()
    assert main(["resume", "--clear"]) == 0 and not job.directory.exists()


def test_copied_job_runs_on_another_machine_and_delivers_on_return(
    capture, uninterrupted_summary, tmp_path, monkeypatch
):
    photos = shutil.copytree(capture, tmp_path / "photos")
    output, remote_directory = tmp_path / "out.ply", tmp_path / "there"
    run_with_fault(
        "if step == 60: kill_process()",
        build_train_arguments(photos, output, "--job", tmp_path / "here"),
    )
    shutil.copytree(tmp_path / "here", remote_directory)
    for gone in (photos, tmp_path / "here"):
        shutil.rmtree(gone)
    with monkeypatch.context() as other_machine:
        other_machine.setenv("SPLATSMITH_DATA", str(tmp_path / "their data"))
        assert main(["resume", str(remote_directory)]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "there"]
    assert read_summary(remote_directory)["psnr"] == pytest.approx(
        uninterrupted_summary["psnr"], abs=0.2
    )
    assert main(["resume", str(remote_directory)]) == 0
    assert len(formats.read_splats(output)) == SPLATS


def test_full_disk_is_reported_and_keeps_the_last_checkpoint(
    capture, uninterrupted_summary, tmp_path
):
    disk, kept = tmp_path / "disk", tmp_path / "kept"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=8m none "$0" && { "$@"; cp -r "$0/job" "$0/../kept"; }'
    on_small_disk = ["unshare", "--mount", "--map-root-user", "sh", "-c", script, str(disk)]
    fill = "open(job.directory.parent / 'filler', 'wb', 0).write(bytes(9 << 20))"
    probe = [*on_small_disk[:5], 'mount -t tmpfs none "$0"', str(disk)]
    if not shutil.which("unshare") or subprocess.run(probe).returncode:
        fill = "np.savez = lambda *_, **__: (_ for _ in ()).throw(OSError(28, 'No space'))"
        on_small_disk, disk, kept = [], tmp_path, tmp_path / "job"
    arguments = build_train_arguments(capture, tmp_path / "out.ply", "--job", disk / "job")
    captured = run_with_fault(f"if step == 110: {fill}", arguments, on_small_disk).stderr
    assert "is full" in captured.splitlines()[-1] and "Traceback" not in captured
    assert arrays.load_arrays(Job.open_directory(kept).checkpoint_path)
    assert main(["resume", str(kept)]) == 0
    assert read_summary(kept)["psnr"] == pytest.approx(uninterrupted_summary["psnr"], abs=0.2)


def test_result_is_kept_when_the_output_is_unwritable(capture, tmp_path, data_directory, capsys):
    (tmp_path / "out").mkdir()
    fault_source = f"if step == 5: os.rmdir({str(tmp_path / 'out')!r})"
    captured = run_with_fault(
        fault_source, build_train_arguments(capture, tmp_path / "out/a.ply", steps=20)
    ).stderr
    assert "there is no folder" in captured and "splatsmith resume" in captured
    (job,) = store.list_jobs(data_directory)
    assert main(["resume", str(job.directory)]) == 1 and "with -o" in capsys.readouterr().err
    assert main(["resume", str(job.directory), "-o", str(tmp_path / "b.ply")]) == 0
    assert "/20" not in capsys.readouterr().err and len(formats.read_splats(tmp_path / "b.ply"))


def test_unusable_nvidia_gpu_is_reported(capture, tmp_path, monkeypatch, capsys):
    library = SimulatedCudaDriver()
    library.total_memory_bytes = 0
    device = driver.CudaDevice(library)
    monkeypatch.setattr(cuda_driver, "query_first_device", lambda: {"name": device.name})
    monkeypatch.setattr(driver, "get_cuda_device", lambda: device)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert (
        main(build_train_arguments(capture, tmp_path / "out.ply", "--device", "auto", steps=20))
        == 0
    )
    assert "memory is full" in capsys.readouterr().err
    assert (
        main(build_train_arguments(capture, tmp_path / "out.ply", "--device", "cuda", steps=20))
        == 1
    )
    assert "memory is full" in capsys.readouterr().err


def test_sog_output_exits_without_warnings(capture, tmp_path):
    done = run_with_fault("", build_train_arguments(capture, tmp_path / "out.sog", steps=20))
    assert done.returncode == 0 and done.stderr.splitlines()[-1].startswith("Scoring")


def test_checkpoints_are_written_periodically(capture, tmp_path, monkeypatch):
    from splatsmith.job_types import training_loop

    assert training_loop.CHECKPOINT_INTERVAL_SECONDS < 30
    saved = []
    monkeypatch.setattr(training_loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(arrays, "save_arrays", lambda path, *_, **__: saved.append(path.name))
    assert main(build_train_arguments(capture, tmp_path / "out.ply", steps=20)) == 0
    assert "checkpoint.npz" in saved


@pytest.mark.parametrize(
    ("output", "extra_arguments", "expected_message"),
    [
        ("out.txt", [], "does not end like a splat file"),
        ("nowhere/out.ply", [], "there is no folder"),
        ("out.ply", ["--holdout", "1"], "none is left to train on"),
        ("out.ply", ["--splats", "0"], "Splats must be from 1"),
    ],
)
def test_invalid_arguments_fail_before_a_job_is_created(
    capture, tmp_path, data_directory, capsys, output, extra_arguments, expected_message
):
    assert main(build_train_arguments(capture, tmp_path / output, *extra_arguments)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line and not data_directory.exists()


@pytest.mark.parametrize("subdirectory", [".", "images"])
def test_output_cannot_overwrite_the_seed_points(capture, tmp_path, capsys, subdirectory):
    copy = shutil.copytree(capture, tmp_path / "copy")
    points = copy / "points.ply"
    header = "".join(f"property float {axis}\n" for axis in "xyz")
    points.write_text(
        text := f"ply\nformat ascii 1.0\nelement vertex 1\n{header}end_header\n0 0 0\n"
    )
    assert main(build_train_arguments(copy / subdirectory, points)) == 1
    assert "capture's own files" in capsys.readouterr().err and points.read_text() == text


def test_unreadable_photos_fail_and_leave_no_job(capture, tmp_path, data_directory, capsys):
    copy = shutil.copytree(capture, tmp_path / "copy")
    for photo in (copy / "images").iterdir():
        photo.write_text("not an image")
    assert main(build_train_arguments(copy, tmp_path / "out.ply")) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("No photo can be read")
    assert not store.list_jobs(data_directory)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_a_wheel_built_from_the_git_url_trains_outside_the_checkout(capture, tmp_path):
    def run_pip(command, *arguments):
        offline_options = [
            "--no-deps",
            "--no-index",
            "--no-build-isolation",
            "--no-cache-dir",
            "-q",
        ]
        subprocess.run(
            [sys.executable, "-m", "pip", command, *offline_options, *arguments], check=True
        )

    run_pip("wheel", "-w", tmp_path, f"git+{ROOT.as_uri()}")
    run_pip("install", "--no-compile", "--target", tmp_path / "site", next(tmp_path.glob("*.whl")))
    command = [
        tmp_path / "site/bin/splatsmith",
        *build_train_arguments(capture, "out.ply", steps=50),
    ]
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(command, cwd=tmp_path, env=variables, check=True)
    assert len(formats.read_splats(tmp_path / "out.ply")) == SPLATS

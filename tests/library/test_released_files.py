"""Jobs and exports written by release 0.1.0 still open. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from splatsmith import formats
from splatsmith.cli import main

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "release_0_1_0"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_bytes())
PSNR_TOLERANCE_DB = 1.5  # Later releases may optimise differently from the same checkpoint.
PRUNE_GOAL_DB = 22


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLATSMITH_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


def copy_fixture(name):
    return shutil.copytree(FIXTURE_DIRECTORY / name, Path(name))


def read_events(job_directory):
    lines = (job_directory / "events.jsonl").read_bytes().splitlines()
    return [json.loads(line) for line in lines if line]


def resume_job(name, output_path):
    """Resume a copy of job `name`, check that it used its checkpoint, and return its summary."""
    job_directory, expected = copy_fixture(name), EXPECTED["jobs"][name]
    stored_event_count = len(read_events(job_directory))
    assert main(["resume", str(job_directory), "-o", output_path]) == 0
    events = read_events(job_directory)[stored_event_count:]
    first_progress = next(event for event in events if "step" in event)
    assert first_progress["step"] == expected["step"] + 1
    assert first_progress["stage"] == expected["stage"]
    assert first_progress["psnr"] == pytest.approx(expected["psnr"], abs=PSNR_TOLERANCE_DB)
    assert events[-1]["state"] == "finished"
    return events[-1]["summary"]


def assert_arrays_match(path, key_prefix):
    """Compare the splats in `path` with the arrays under `key_prefix` in expected.npz."""
    splats = formats.read_splats(path)
    with np.load(FIXTURE_DIRECTORY / "expected.npz") as expected:
        for name in ("means", "quats", "scales", "opacities", "sh"):
            actual = getattr(splats, name)
            np.testing.assert_allclose(
                actual, expected[f"{key_prefix}/{name}"], rtol=1e-5, atol=1e-6, err_msg=name
            )


def test_paused_train_job_resumes_from_its_checkpoint():
    expected = EXPECTED["jobs"]["paused_train_job"]["summary"]
    summary = resume_job("paused_train_job", "trained.ply")
    assert len(formats.read_splats("trained.ply")) == summary["count"]
    assert summary["held_out"] == expected["held_out"]
    assert summary["psnr"] > expected["psnr"] - PSNR_TOLERANCE_DB


def test_paused_train_job_ends_with_the_requested_count():
    summary = resume_job("paused_train_job", "trained.ply")
    assert summary["count"] == EXPECTED["jobs"]["paused_train_job"]["summary"]["count"]


def test_paused_prune_job_resumes_its_psnr_search():
    expected = EXPECTED["jobs"]["paused_prune_job"]
    summary = resume_job("paused_prune_job", "pruned.ply")
    assert len(formats.read_splats("pruned.ply")) == summary["count"]
    assert summary["before"]["count"] == expected["summary"]["before"]["count"]
    assert summary["after"]["psnr"] >= PRUNE_GOAL_DB - 0.01
    # The search's result depends on the optimiser, but cannot exceed the stored upper bound.
    (upper_bound, _), _ = expected["search_bounds"]
    assert expected["summary"]["count"] / 2 <= summary["count"] <= upper_bound


def test_paused_stream_job_resumes_in_level_2():
    expected_counts = EXPECTED["jobs"]["paused_stream_job"]["summary"]["counts"]
    summary = resume_job("paused_stream_job", "streamed/lod-meta.json")
    assert summary["counts"] == expected_counts
    assert len(formats.read_splats("streamed/lod-meta.json")) == expected_counts[0]
    index = json.loads(Path("streamed/lod-meta.json").read_bytes())
    assert index["lodLevels"] == len(expected_counts)


def test_job_list_shows_the_stored_states(tmp_path, capsys):
    for name in EXPECTED["jobs"]:
        shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / "data" / "jobs" / name)
    assert main(["resume"]) == 0
    lines = capsys.readouterr().out.splitlines()
    for name in EXPECTED["jobs"]:
        (line,) = [line for line in lines if line.endswith(name)]
        assert line.split()[0] == name.partition("_")[0]


def test_finished_job_reports_its_summary_and_writes_its_result(capsys):
    job_directory = copy_fixture("finished_job")
    stored_events = read_events(job_directory)
    assert main(["resume", str(job_directory), "-o", "result.ply"]) == 0
    expected, message = EXPECTED["jobs"]["finished_job"]["summary"], capsys.readouterr().out
    assert f"{expected['count']} splats" in message
    assert f"{expected['psnr']:.2f} dB" in message
    assert read_events(job_directory) == stored_events
    assert_arrays_match("result.ply", "finished_job/result.ply")


@pytest.mark.parametrize("name", EXPECTED["exports"])
def test_export_reads_as_in_the_release(name, capsys):
    path, expected = copy_fixture("exports") / name, EXPECTED["exports"][name]
    assert main(["info", str(path), "--json"]) == 0
    info = json.loads(capsys.readouterr().out)
    assert info["splats"] == expected["count"]
    assert info["degree"] == expected["degree"]
    assert info["antialiased"] == expected["antialiased"]
    assert_arrays_match(path, f"exports/{name}")

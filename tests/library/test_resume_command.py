"""Resuming export, stream and prune jobs, whose outputs differ from a training job's."""

from pathlib import Path

import numpy as np
import pytest
from synthetic_captures import write_capture
from synthetic_data import create_random_gaussians

from splatsmith import captures, formats
from splatsmith.cli import main
from splatsmith.job_types import stream
from splatsmith.jobs import store
from splatsmith.jobs.directory import Job

SOURCE = create_random_gaussians(200, 0)


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLATSMITH_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


def test_export_job_resumes_into_its_output_directory(tmp_path, data_directory, capsys):
    write_capture(tmp_path / "source", 2)
    job = Job.create_in_directory(Path("job"), "export", "source", {})
    captures.save_capture(captures.read_capture("source"), job.capture_directory)
    store.record_output_path(data_directory, job, Path("out"))
    assert main(["resume", "job", "-o", "source"]) == 1
    assert "new or empty folder" in capsys.readouterr().err
    for _ in range(2):
        assert main(["resume", "job"]) == 0
        assert capsys.readouterr().out.endswith(f"is in {tmp_path / 'out'}.\n")
    assert len(captures.read_capture("out").photos) == 2


def test_stream_job_accepts_only_a_streamed_output(tmp_path, capsys):
    job = stream.JOB_TYPE.create_job(Path("job"), "source", stream.StreamJobSpec(1, [0, -1, 0]))
    stream.save_inputs(job, SOURCE)
    stream.STREAMED_OUTPUT.request_path(job, Path("web/lod-meta.json"))
    assert main(["resume", "job", "-o", "a.sog"]) == 1
    assert "only as lod-meta.json" in capsys.readouterr().err
    assert main(["resume", "job"]) == 0
    assert capsys.readouterr().out.endswith(f"is in {tmp_path / 'web/lod-meta.json'}.\n")
    assert main(["resume", "job", "-o", "other/lod-meta.json"]) == 1
    assert "cannot be written again" in capsys.readouterr().err


def test_pruned_result_is_rotated_to_the_new_formats_up_axis():
    formats.write_splats("in.ply", SOURCE)
    options = "--keep 50% --steps 20 --max-size 32 --device cpu --job job"
    assert main(f"prune in.ply -o first.glb {options}".split()) == 0
    assert main(["resume", "job", "-o", "again.ply"]) == 0
    assert main(["convert", "first.glb", "converted.ply"]) == 0
    np.testing.assert_allclose(
        formats.read_splats("again.ply").means, formats.read_splats("converted.ply").means
    )

"""Specs and results, named outputs, and child jobs."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from synthetic_data import create_random_gaussians

from splatsmith import formats
from splatsmith.core.errors import SplatsmithError
from splatsmith.job_types import load_job_type, prune, solve, train
from splatsmith.jobs import store
from splatsmith.jobs.children import run_child_job
from splatsmith.jobs.context import DEFAULT_TIMEOUT_SECONDS, JobContext, JobStopped, execute_job
from splatsmith.jobs.directory import Job
from splatsmith.jobs.job_type import JobType
from splatsmith.jobs.outputs import SPLATS_OUTPUT, JobOutput, deliver_result
from splatsmith.jobs.serialization import deserialize_record, serialize_record
from splatsmith.jobs.status import JobStatus, read_events

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "release_0_1_0"
RELEASED_JOBS = json.loads((FIXTURE_DIRECTORY / "expected.json").read_bytes())["jobs"]


@dataclass(frozen=True)
class Number:
    value: int


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLATSMITH_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def job(tmp_path):
    return Job.create_in_directory(tmp_path / "job", "parent", "Parent", {})


@pytest.mark.parametrize("name", RELEASED_JOBS)
def test_released_specs_and_results_round_trip_to_the_same_json(name):
    job = Job.open_directory(FIXTURE_DIRECTORY / name)
    job_type, summary = load_job_type(job.kind), RELEASED_JOBS[name]["summary"]
    assert serialize_record(job_type.read_spec(job)) == job.parameters
    if job.kind == "stream":
        summary = summary | {"output": "lod-meta.json"}
    assert serialize_record(job_type.parse_result(summary)) == summary


def test_blender_parameters_keep_their_stored_keys():
    spec = train.TrainJobSpec(in_world_space=True, capture_root=train.CaptureRoot("a", [[1.0]]))
    stored = serialize_record(spec)
    assert (stored["in_world"], stored["root"]) == (True, {"name": "a", "matrix": [[1.0]]})
    assert deserialize_record(train.TrainJobSpec, stored) == spec
    assert deserialize_record(train.TrainJobSpec, {"root": None}) == train.TrainJobSpec()
    solve_spec = solve.SolveJobSpec([Path("a.mp4")], 5, train_after_solve=True)
    assert serialize_record(solve_spec) == {"inputs": ["a.mp4"], "frames": 5, "train": True}


@pytest.mark.parametrize("parameters", [{"novel": 1}, {"settings": {"novel": 1}}])
def test_unknown_parameter_is_rejected_by_name(job, parameters):
    with pytest.raises(SplatsmithError, match=r"novel.*Update Splatsmith"):
        train.JOB_TYPE.read_spec(replace(job, parameters=parameters))


def test_each_named_output_goes_to_its_own_path(job, tmp_path, data_directory):
    splats, job_context = create_random_gaussians(20, 0), JobContext(job)
    assert deliver_result(job_context, SPLATS_OUTPUT, splats).path == job.result_path
    SPLATS_OUTPUT.request_path(job, tmp_path / "out.ply")
    prune.REPORT_OUTPUT.request_path(job, tmp_path / "out.png")
    deliver_result(job_context, SPLATS_OUTPUT)
    deliver_result(job_context, prune.REPORT_OUTPUT, b"png")
    np.testing.assert_array_equal(formats.read_splats(tmp_path / "out.ply").means, splats.means)
    for path in (tmp_path / "out.png", job.directory / "report.png"):
        assert path.read_bytes() == b"png"
    store.delete_job(data_directory, job)
    assert not list(data_directory.glob("*/*"))


@pytest.mark.parametrize(("up_axis", "expected_signs"), [(None, (1, 1, 1)), ("-Y", (-1, -1, 1))])
def test_splats_are_rotated_only_from_a_known_up_axis(job, tmp_path, up_axis, expected_signs):
    splats = create_random_gaussians(20, 0)
    output = JobOutput("splats", "result.ply", get_up_axis=lambda _: up_axis)
    delivery = deliver_result(JobContext(job), output, splats, path=tmp_path / "out.glb")
    actual_means = formats.read_splats(delivery.path).means
    np.testing.assert_allclose(actual_means, splats.means * expected_signs)


def run_parent(job, run_child):
    """Run two children, with the values 1 and 2, and return the sum of their results."""
    child_type = JobType("child", Number, Number, run_child)

    def run_children(job_context):
        results = [
            run_child_job(
                job_context,
                child_type,
                f"part-{value}",
                Number(value),
                write_inputs=lambda child: (child.directory / "input").touch(exist_ok=False),
                progress_range=((value - 1) / 2, value / 2),
            )[1]
            for value in (1, 2)
        ]
        assert job_context.timeout_seconds == DEFAULT_TIMEOUT_SECONDS
        return {"sum": sum(result.value for result in results)}

    return execute_job(job, run_children)["sum"]


def read_child_state(job, name):
    return JobStatus.read_from_job(Job.open_directory(job.directory / "children" / name)).state


def test_child_progress_and_notices_are_mapped_into_the_parent(job):
    def run_child(job_context, spec):
        job_context.timeout_seconds = 7
        job_context.report_progress("Working", 0.5, step=spec.value)
        job_context.report_notice(f"Part {spec.value}.")
        return Number(10 * spec.value)

    assert run_parent(job, run_child) == 30
    events = [event for event in read_events(job) if event["event"] == "progress"]
    actual = [(event["fraction"], event["step"], event["patience"]) for event in events]
    assert actual == [(0.25, 1, 7), (0.75, 2, 7)]
    assert JobStatus.read_from_job(job).notices == ["Part 1.", "Part 2."]


@pytest.mark.parametrize(("job_request", "state"), [("pause", "paused"), ("cancel", "cancelled")])
def test_stop_reaches_the_child_and_resume_skips_finished_children(job, job_request, state):
    started_values = []

    def run_child(job_context, spec):
        started_values.append(spec.value)
        if len(started_values) == 2:
            job.send_request(job_request)
        job_context.report_progress("Working")
        return spec

    with pytest.raises(JobStopped):
        run_parent(job, run_child)
    assert JobStatus.read_from_job(job).state == read_child_state(job, "part-2") == state
    assert job.has_checkpoint_or_result()
    assert (run_parent(job, run_child), started_values) == (3, [1, 2, 2])


def test_child_serves_the_parents_checkpoint_request(job):
    def run_child(job_context, spec):
        job_context.report_progress("Working")
        request_count = len(job_context.pending_requests)
        job_context.acknowledge_request("checkpoint")
        return Number(request_count)

    job.send_request("checkpoint")
    assert (run_parent(job, run_child), job.get_pending_requests()) == (1, set())


def test_failed_child_fails_the_parent_with_its_message(job):
    def run_child(job_context, spec):
        raise SplatsmithError("The block is empty.")

    with pytest.raises(SplatsmithError):
        run_parent(job, run_child)
    assert JobStatus.read_from_job(job).error_message == "The block is empty."
    assert read_child_state(job, "part-1") == "failed"

"""Tests of Install Trainer with the real uv and pip, against package indexes on localhost."""

import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
import tomllib
import zipfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import uv
from job_support import SPECIAL_CHARACTER_NAME
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from splatsmith.cli import main
from splatsmith.core.errors import SplatsmithError
from splatsmith.install import environment as environments
from splatsmith.install import gsplat_kernels, installer, machine
from splatsmith.install.dependencies import (
    LOCK_FILE,
    PROJECT_DIRECTORY,
    TRAINER_EXTRAS,
    parse_package_name,
    read_dependencies,
)
from splatsmith.install.machine import GpuInfo, MachineInfo
from splatsmith.job_types import doctor
from splatsmith.jobs import store
from splatsmith.jobs.context import JobContext, JobStopped, execute_job
from splatsmith.jobs.status import JobStatus

RTX_4090 = GpuInfo("NVIDIA GeForce RTX 4090", 581, 8.9)
GTX_1080 = GpuInfo("NVIDIA GeForce GTX 1080", 580, 6.1)
PYTHON_VERSION = "{}.{}".format(*sys.version_info)
UV_PIN = next(pin for pin in read_dependencies().get_trainer_pins() if pin.startswith("uv=="))


def add_wheel(index, name, version="1.0", executable=None, requires=(), files=()):
    (index / name).mkdir(parents=True, exist_ok=True)
    dist_info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {entry}" for entry in requires]
    metadata += ["Provides-Extra: cu12", "Provides-Extra: cu13"]
    with zipfile.ZipFile(index / name / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version!r}")
        wheel.writestr(f"{dist_info}/METADATA", "\n".join(metadata))
        wheel.writestr(
            f"{dist_info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        wheel.writestr(
            f"{dist_info}/RECORD", "".join(f"{path},,\n" for path in (f"{name}.py", *files))
        )
        for path in files:
            wheel.writestr(path, bytes(123_456))
        if executable:
            wheel.write(executable, f"{name}-{version}.data/scripts/{name}")


@pytest.fixture
def installation(tmp_path, monkeypatch):
    """Serve a PyPI and a PyTorch index that log their requests, and install from them."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.delenv(name)
    for name, value in (("PIP_CONFIG_FILE", os.devnull), ("UV_NO_CONFIG", "1")):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    pypi, project_directory = tmp_path / "pypi", tmp_path / "add-on"
    add_wheel(pypi, "uv", UV_PIN.removeprefix("uv=="), uv.find_uv_bin())
    for version in ("1.0", "2.0"):  # The lock file pins the older.
        for name in ("core", "solver", "sympy"):
            add_wheel(pypi, name, version)
        add_wheel(pypi, "triton", version)
        add_wheel(pypi, "torch", version, requires=["sympy", f"triton=={version}"])
    add_wheel(pypi, "gsplat", requires=["torch"])
    add_wheel(pypi, "compiler", requires=["nvvm==12; extra=='cu12'", "nvvm==13; extra=='cu13'"])
    for version in ("12", "13"):
        add_wheel(pypi, "nvvm", version, files=["nvidia/cu13/nvvm/bin/cicc"])
    for name in ("sympy", "triton"):
        add_wheel(tmp_path / "torch", name, "0.5")
    add_wheel(tmp_path / "torch", "torch", "1.0+cu", requires=["sympy", "triton==0.5"])
    common_pins = ["compiler==1.0", "core==1.0", "gsplat==1.0", "solver==1.0", "sympy==1.0"]
    lock = {
        "trainer": [*common_pins, "nvvm==13", "ruff==1.0", "torch==1.0", "triton==1.0", UV_PIN],
        "trainer-cuda12": [*common_pins, "nvvm==12"],
    }

    def write_project(base=("core",), replaced_pins=(), python_version=PYTHON_VERSION):
        project_directory.mkdir(exist_ok=True)
        (project_directory / ".python-version").write_text(python_version)
        (project_directory / "pyproject.toml").write_text(
            f"[project]\nname = 'splatsmith'\ndependencies = {list(base)}\n"
            "[project.optional-dependencies]\n"
            "solve = ['solver']\ncuda = ['compiler[cu13]']\ngsplat = ['gsplat', 'torch>=1']"
        )
        replacements = {parse_package_name(pin): pin for pin in replaced_pins}
        lines = (
            f"{name} = {[replacements.get(parse_package_name(pin), pin) for pin in pins]}"
            for name, pins in lock.items()
        )
        (project_directory / LOCK_FILE).write_text("\n".join(lines))
        read_dependencies.cache_clear()

    write_project()
    monkeypatch.setenv("PATH", str(Path(sys.executable).resolve().parent))
    monkeypatch.setattr(MachineInfo, "installed_bytes", 1e6)
    monkeypatch.setattr(installer, "GSPLAT_INSTALLED_BYTES", 1e6)
    requested_paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested_paths.append(self.path)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    environment = environments.TrainerEnvironment(
        tmp_path / SPECIAL_CHARACTER_NAME, project_directory
    )

    def install_trainer(
        gpu=None, packages="pypi", torch="", offline=False, gsplat=False, cancel_at=""
    ):
        server_url = f"http://127.0.0.1:{server.server_port}"
        sources = installer.PackageSources(
            f"{server_url}/{packages}", torch and f"{server_url}/{torch}", offline
        )
        machine_info = MachineInfo("linux", gpu)
        assert torch or not (gsplat and machine_info.torch_index_url), (
            "only the local indexes may be used"
        )
        # A test that starts from an unfinished installation skips the slow download of uv.
        if (
            environment.has_marker_file()
            and not (environment.root_directory / "uv").exists()
            and packages == "pypi"
        ):
            shutil.copy(uv.find_uv_bin(), environment.root_directory)
        job = store.create_job(environment.data_directory, "install", "", {})
        requested_paths.clear()

        def cancel_at_stage(event):
            if event.get("stage") == cancel_at:
                job.send_request("cancel")

        def run_installer(job_context):
            installer.TrainerInstaller(
                job_context, environment, machine_info, sources
            ).install_environment(add_gsplat=gsplat)

        execute_job(job, run_installer, JobContext(job, cancel_at_stage))
        return JobStatus.read_from_job(job)

    yield SimpleNamespace(
        install_trainer=install_trainer,
        environment=environment,
        requested_paths=requested_paths,
        write_project=write_project,
    )
    server.shutdown()
    server.server_close()


def get_module_version(environment, module):
    command = [
        environment.python_executable,
        "-I",
        "-c",
        f"import {module}; print({module}.VERSION)",
    ]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def get_versions(environment, *modules):
    return [get_module_version(environment, module) for module in modules]


def list_cached_versions(environment, name):
    directories = environment.root_directory.glob(f"cache/archive-*/*/{name}-*.dist-info")
    return sorted(directory.stem.partition("-")[2] for directory in directories)


def test_environment_is_installed_repaired_updated_and_removed(installation, tmp_path):
    environment = installation.environment
    assert environment.get_state() == "missing"
    assert not installation.install_trainer(RTX_4090).notices
    assert environment.get_state() == "ready"
    assert get_versions(environment, "core", "solver", "nvvm", "torch") == ["1.0", "1.0", "13", ""]
    assert 123_456 not in [file.lstat().st_size for file in environment.root_directory.rglob("*")]

    # A Blender update deletes the environment's base Python.
    environment.write_record(environment.read_record() | {"base_python": str(tmp_path / "gone")})
    assert environment.get_state() == "broken"
    installation.install_trainer(RTX_4090)
    assert (environment.get_state(), installation.requested_paths) == ("ready", [])

    # A new version of the add-on needs one more package.
    add_wheel(tmp_path / "pypi", "extra")
    installation.write_project(base=["core", "extra"])
    assert environment.get_state() == "outdated"
    with pytest.raises(SplatsmithError, match="online access is off"):
        installation.install_trainer(RTX_4090, offline=True)
    assert not installation.requested_paths
    installation.install_trainer(RTX_4090)
    assert get_module_version(environment, "extra") == "1.0"
    assert not [
        path for path in installation.requested_paths if "nvvm" in path and path.endswith(".whl")
    ]

    environment.remove_environment()
    assert not environment.root_directory.exists() and store.list_jobs(environment.data_directory)


def test_only_pins_of_installed_packages_outdate_the_trainer(installation):
    environment = installation.environment
    environment.write_record({})
    installation.install_trainer()
    assert get_versions(environment, "core", "compiler", "torch") == ["1.0", "", ""]
    installation.write_project(replaced_pins=["ruff==2.0", "torch==2.0"])
    assert environment.get_state() == "ready"
    installation.write_project(replaced_pins=["core==2.0"])
    assert environment.get_state() == "outdated"
    installation.install_trainer()
    assert (environment.get_state(), get_module_version(environment, "core")) == ("ready", "2.0")
    assert list_cached_versions(environment, "core") == ["2.0"]
    assert list_cached_versions(environment, "solver") == ["1.0"]


def test_trainer_from_0_1_0_is_replaced_with_its_python_and_cache(installation, tmp_path):
    environment = installation.environment
    old_python = tmp_path / "python3.13"
    old_python.touch()
    requirements = {"base": ["numba>=0.62"], "solve": ["av>=19"], "cuda": ["torch>=2.6"]}
    environment.write_record(
        {"base_python": str(old_python), "version": "3.13"}
        | {"complete": True, "requirements": requirements}
    )
    stale_files = [
        environment.root_directory / name
        for name in ("cache/torch.so", "python/cpython-3.13/python", "environment/torch.so")
    ]
    for file in (*stale_files, environment.python_executable):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    assert environment.get_state() == "outdated"
    installation.install_trainer(RTX_4090)
    assert (environment.get_state(), environment.read_record()["version"]) == (
        "ready",
        PYTHON_VERSION,
    )
    assert not any(file.exists() for file in stale_files)


def test_base_python_falls_back_to_system_then_running_interpreter(installation, capsys):
    installation.environment.write_record({})
    installation.install_trainer()
    assert "No private Python could be downloaded" in capsys.readouterr().out
    installation.write_project(python_version="3.99")
    assert installation.environment.get_state() == "outdated"
    installation.install_trainer()
    assert "Python 3.99 is unavailable" in capsys.readouterr().out
    assert installation.environment.get_state() == "ready"


def test_gsplat_is_added_from_the_lock_file_and_survives_a_repair(installation):
    environment = installation.environment
    with pytest.raises(SplatsmithError, match="gsplat needs an NVIDIA GPU"):
        installation.install_trainer(gsplat=True)
    assert environment.get_state() == "missing"
    environment.write_record({})
    assert not installation.install_trainer(RTX_4090, gsplat=True).notices
    installation.install_trainer(RTX_4090, offline=True)
    assert get_versions(environment, "gsplat", "torch", "triton", "sympy") == ["1.0"] * 4
    assert environment.read_record()["has_gsplat"]


@pytest.mark.parametrize(("gpu", "nvvm_version"), [(RTX_4090, "13"), (GTX_1080, "12")])
def test_torch_from_its_own_index_overrides_only_its_own_pins(installation, gpu, nvvm_version):
    installation.environment.write_record({})
    assert not installation.install_trainer(gpu, torch="torch", gsplat=True).notices
    versions = get_versions(installation.environment, "torch", "triton", "sympy", "nvvm")
    assert versions == ["1.0+cu", "0.5", "1.0", nvvm_version]
    assert not installation.install_trainer(gpu, torch="torch", offline=True).notices
    assert installation.environment.get_state() == "ready" and get_module_version(
        installation.environment, "gsplat"
    )


def test_failed_or_cancelled_gsplat_leaves_a_working_trainer(installation):
    environment = installation.environment
    environment.write_record({})
    (notice,) = installation.install_trainer(RTX_4090, torch="nothing", gsplat=True).notices
    assert "Installing PyTorch failed" in notice and "works without gsplat" in notice
    assert environment.get_state() == "ready" and not get_module_version(environment, "torch")
    with pytest.raises(JobStopped):
        installation.install_trainer(RTX_4090, gsplat=True, cancel_at="Installing gsplat")
    assert environment.get_state() == "ready" and not environment.read_record()["keep_gsplat"]


def test_cache_is_deleted_without_hard_links(installation, monkeypatch):
    monkeypatch.setattr(installer, "_supports_hard_links", lambda _: False)
    installation.environment.write_record({})
    installation.install_trainer()
    assert get_module_version(installation.environment, "core") == "1.0"
    assert not (installation.environment.root_directory / "cache").exists()


def test_index_without_packages_raises_descriptive_error(installation):
    with pytest.raises(SplatsmithError, match="Downloading uv failed: the package index has no"):
        installation.install_trainer(packages="nothing")
    assert installation.environment.get_state() == "unfinished"


def test_directory_without_marker_is_neither_used_nor_removed(installation):
    installation.environment.root_directory.mkdir(parents=True)
    (installation.environment.root_directory / "mine.txt").touch()
    with pytest.raises(SplatsmithError, match="not Splatsmith's"):
        installation.install_trainer()
    installation.environment.remove_environment()
    assert (installation.environment.root_directory / "mine.txt").exists()


@pytest.mark.parametrize("system", ["linux", "win32", "darwin"])
@pytest.mark.parametrize("cuda_major", [12, 13])
def test_lock_file_satisfies_pyproject(system, cuda_major):
    dependencies = read_dependencies()

    def select_applicable(entries):
        platform = {"sys_platform": system}
        parsed = map(Requirement, entries)
        return [entry for entry in parsed if not entry.marker or entry.marker.evaluate(platform)]

    versions = {
        pin.name: str(pin.specifier).removeprefix("==")
        for pin in select_applicable(dependencies.get_trainer_pins(cuda_major))
    }
    groups = ["base", *TRAINER_EXTRAS, *["dev"] * (cuda_major == 13)]
    for requirement in select_applicable(dependencies.get_requirements(groups, cuda_major)):
        name = parse_package_name(requirement.name)
        # The CUDA 12 variant takes torch from PyTorch's index, and is never installed on macOS.
        if cuda_major == 13 or (name != "torch" and system != "darwin"):
            assert name in versions, "Run `python3 dev.py lock`."
            assert versions[name] in requirement.specifier, "Run `python3 dev.py lock`."


def test_project_files_declare_consistent_versions():
    dependencies = read_dependencies()
    manifest, pyproject = (
        tomllib.loads((PROJECT_DIRECTORY / name).read_text())
        for name in ("blender_manifest.toml", "pyproject.toml")
    )
    assert "://" not in (PROJECT_DIRECTORY / LOCK_FILE).read_text()
    assert dependencies.python_version in SpecifierSet(pyproject["project"]["requires-python"])
    pins = dict(pin.split()[0].split("==") for pin in dependencies.get_trainer_pins())
    assert "cu{}{}".format(*pins["cuda-toolkit"].split(".")) == machine.CUDA13_BUILD
    for wheel in manifest["wheels"]:
        name, version = Path(wheel).name.split("-")[:2]
        assert pins[name] == version


@pytest.mark.parametrize(
    ("machine_info", "cuda_build", "uses_pytorch_index"),
    [
        (MachineInfo("linux"), None, False),
        (MachineInfo("win32"), None, False),
        (MachineInfo("darwin"), None, False),
        (MachineInfo("win32", RTX_4090), machine.CUDA13_BUILD, True),
        (MachineInfo("linux", RTX_4090), machine.CUDA13_BUILD, False),
        (MachineInfo("win32", RTX_4090, toolkit_major_version=12), "cu126", True),
        (MachineInfo("win32", GpuInfo("RTX 3060", 552, 8.6)), "cu126", True),
        (MachineInfo("linux", GTX_1080), "cu126", True),
        (MachineInfo("win32", GpuInfo("RTX 5090", 572, 12.0)), "cu128", True),
        (MachineInfo("linux", GpuInfo("GTX 780", 470, 3.5)), None, False),
    ],
)
def test_torch_index_matches_gpu_driver_and_toolkit(machine_info, cuda_build, uses_pytorch_index):
    assert machine_info.cuda_build == cuda_build
    expected_index = f"{machine.PYTORCH_INDEX_URL}/{cuda_build}" if uses_pytorch_index else None
    assert machine_info.torch_index_url == expected_index
    assert ("numba-cuda" in machine_info.describe_download()) == bool(cuda_build)


DRIVER_SOURCE = """
#include <stdio.h>
#include <stdlib.h>
int cuInit(unsigned flags) { return INIT; }
int cuDeviceGet(int *device, int ordinal) { *device = 7; return ordinal; }
int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, "NVIDIA GeForce RTX 4090");
    return device != 7;
}
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? 8 : attribute == 76 ? 9 : 0;
    return device != 7;
}
int cuDriverGetVersion(int *version) { *version = CUDA_VERSION; return 0; }
int nvmlInit_v2(void) { return NVML_INIT; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    snprintf(version, size, "581.15.02");
    return 0;
}
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
@pytest.mark.parametrize(
    ("init_result", "nvml_result", "cuda_version", "expected_gpu"),
    [
        ("0", 0, 13000, [RTX_4090.name, 581, 8.9]),
        ("0", 9, 13020, [RTX_4090.name, 580, 8.9]),
        ("0", 9, 12040, [RTX_4090.name, machine.MIN_DRIVER_VERSION, 8.9]),
        ("0", 9, 11080, [RTX_4090.name, 0, 8.9]),
        ("100", 0, 13000, None),
        ("(_Exit(139),0)", 0, 13000, None),
    ],
    ids=["complete", "no NVML", "CUDA 12", "CUDA 11", "no device", "driver crash"],
)
def test_detect_machine_queries_driver_in_subprocess(
    tmp_path, init_result, nvml_result, cuda_version, expected_gpu
):
    macros = [
        f"-DINIT={init_result}",
        f"-DNVML_INIT={nvml_result}",
        f"-DCUDA_VERSION={cuda_version}",
    ]
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        command = ["cc", "-shared", "-fPIC", *macros, "-o", tmp_path / name, "-xc", "-"]
        subprocess.run(command, input=DRIVER_SOURCE, text=True, check=True)
    (tmp_path / "nvcc").write_text("#!/bin/sh\necho 'tools, release 13.0,'")
    (tmp_path / "nvcc").chmod(0o755)
    script = (
        "import dataclasses, json; from splatsmith.install import machine; "
        "print(json.dumps([*dataclasses.astuple(machine.detect_machine()), "
        "machine.get_driver_version(), 'libcuda.so' in open('/proc/self/maps').read()]))"
    )
    variables = {"PATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path)}
    command = [sys.executable, "-B", "-c", script]
    output = subprocess.check_output(command, cwd=PROJECT_DIRECTORY, env=variables)
    _, gpu, toolkit, driver_version, is_cuda_loaded = json.loads(output)
    assert (gpu, toolkit) == (expected_gpu, expected_gpu and 13)
    assert driver_version == ("" if nvml_result else "581.15.02")
    assert not is_cuda_loaded


def test_detect_driver_error_reports_gpu_without_driver(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(machine, "_PCI_DEVICES_DIRECTORY", tmp_path)
    assert machine.detect_driver_error() is None
    (tmp_path / "gpu").mkdir()
    (tmp_path / "gpu/vendor").write_text("0x10de\n")
    (tmp_path / "gpu/class").write_text("0x030000\n")
    assert "no working NVIDIA driver" in machine.detect_driver_error()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert machine.detect_driver_error() is None


@pytest.mark.filterwarnings("ignore:_get_vc_env")
def test_windows_uses_scripts_directory_and_msvc_flags(tmp_path, monkeypatch):
    assert "-Wno-attributes" in gsplat_kernels.get_build_arguments()["extra_cflags"]
    for module in (gsplat_kernels, environments):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="win32", stderr=sys.stderr))
    build_arguments = gsplat_kernels.get_build_arguments()
    assert build_arguments["extra_cflags"] == ["/O2"] and len(build_arguments["sources"]) > 10
    assert all(
        map(os.path.exists, build_arguments["sources"] + build_arguments["extra_include_paths"])
    )
    assert environments.get_venv_python(tmp_path) == tmp_path / "Scripts/python.exe"
    monkeypatch.setattr(machine, "get_toolkit_version", lambda: None)
    monkeypatch.setenv("PATH", "")
    toolkit, compiler = gsplat_kernels.find_missing_tools("13.0")[:2]
    assert "CUDA Toolkit 13.0" in toolkit and "Visual Studio" in compiler


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_extension_is_built_with_progress_and_loads_without_compilers(tmp_path):
    source, build_directory, fractions = tmp_path / "tiny.cpp", tmp_path / "a build", []
    source.write_text(
        "#include <Python.h>\n"
        'static PyModuleDef tiny = {PyModuleDef_HEAD_INIT, "tiny", "It works."};\n'
        "PyMODINIT_FUNC PyInit_tiny() { return PyModuleDef_Init(&tiny); }\n"
    )
    build_directory.mkdir()
    (build_directory / "lock").touch()  # Left by a killed build.
    build_arguments = gsplat_kernels.get_build_arguments() | {
        "name": "tiny",
        "sources": [str(source)],
    }
    gsplat_kernels.build_extension(build_arguments, build_directory, fractions.append)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert gsplat_kernels.import_extension("tiny", build_directory).__doc__ == "It works."


def test_doctor_reports_why_gpu_is_unused(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SPLATSMITH_DATA", str(tmp_path))
    monkeypatch.setattr(machine, "detect_machine", lambda: MachineInfo("win32", RTX_4090))
    assert main(["doctor"]) == 1
    output = capsys.readouterr().out
    assert "ok      CPU" in output
    assert f"problem Training uses the CPU and not the {RTX_4090.name}" in output


def test_doctor_reports_missing_packages(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    severity, text = doctor.run_job(None, doctor.DoctorJobSpec()).findings[-1]
    assert severity == "problem" and "needs numba" in text

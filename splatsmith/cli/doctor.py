"""`splatsmith doctor`."""

import argparse
import re

from ..core.errors import SplatsmithError
from ..job_types import doctor
from .progress import open_new_job, run_job_in_terminal


def _parse_capability(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{1,2})\.([0-9])", text)):
        raise argparse.ArgumentTypeError(f"expected a compute capability such as 8.6, not {text!r}")
    return int(match[1]), int(match[2])


def _compile_cuda_kernels(capability: tuple[int, int]) -> None:
    from ..raster.gpu.cuda import compiler

    target = "compute capability {}.{}".format(*capability)
    try:
        for name, cubin_size in compiler.compile_all_kernels(capability):
            print(f"{'ok':8}{name}: {cubin_size:,} bytes", flush=True)
    except ModuleNotFoundError as error:
        raise SplatsmithError(
            f"Compiling CUDA kernels needs {error.name}. Give this Python the extra [cuda]."
        ) from error
    except Exception as error:  # Numba, NVVM and nvJitLink share no exception class.
        raise SplatsmithError(f"The CUDA kernels do not compile for {target}: {error}") from error
    print(f"Every kernel compiles for {target} ({', '.join(compiler.get_compiler_versions())}).")


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compile-cuda",
        type=_parse_capability,
        metavar="CAPABILITY",
        help="only compile every CUDA kernel for a compute capability, such as 8.6; needs no GPU",
    )
    parser.epilog = "It also builds the kernels, so that the first training starts at once."


def run_command(arguments: argparse.Namespace) -> None:
    if arguments.compile_cuda:
        _compile_cuda_kernels(arguments.compile_cuda)
        return
    with open_new_job(None, doctor.JOB_TYPE, "Self-test", doctor.DoctorJobSpec()) as job:
        result = run_job_in_terminal(job, doctor.JOB_TYPE)
    for severity, message in result.findings:
        print(f"{severity:8}{message}")
    if result.problems:
        raise SplatsmithError('The self-test failed; each line marked "problem" gives a remedy.')

"""Imports follow one order of layers, and no trainer-only library can load inside Blender."""

import ast
from collections import Counter
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# A package imports only itself and packages of later layers.
LAYERS = [
    ["registration"],
    ["panels", "operators"],
    ["jobs"],
    ["engine"],
    ["scene"],
    ["preferences"],
    ["properties"],
    ["splatsmith.cli"],
    ["splatsmith.job_types"],
    ["splatsmith.pruning"],
    ["splatsmith.training"],
    ["splatsmith.raster"],
    ["splatsmith.install"],
    ["splatsmith.jobs"],
    ["splatsmith.captures", "splatsmith.editing"],
    ["splatsmith.formats"],
    ["splatsmith.core"],
]
LAYER_INDEX = {package: index for index, layer in enumerate(LAYERS) for package in layer}
BLENDER_PACKAGES = [package for package in LAYER_INDEX if not package.startswith("splatsmith.")]
BLENDER_ONLY = {"bpy", "bpy_extras", "gpu", "gpu_extras", "mathutils"}
TRAINER_ONLY = {"torch", "gsplat", "numba", "llvmlite", "pycolmap", "pykdtree", "av", "triton"}


def find_module_file(module):
    path = ROOT.joinpath(*module.split(".")[1:])
    return next((f for f in (path / "__init__.py", path.with_suffix(".py")) if f.is_file()), None)


def list_package_files(package):
    path = ROOT.joinpath(*package.split("."))
    return sorted(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]


def get_package(module):
    """Return the entry of LAYERS that holds `module`, or None for the root modules."""
    return next((p for p in LAYER_INDEX if f"{module}.".startswith(f"addon.{p}.")), None)


@cache
def list_imports(file, include_nested=True):
    """Return absolute module names, with the repository's own under `addon`."""
    package, names = ".".join(["addon", *file.parent.relative_to(ROOT).parts]), set()
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree) if include_nested else tree.body:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
    return names


def test_every_library_package_has_a_layer():
    packages = {f"splatsmith.{file.parent.name}" for file in ROOT.glob("splatsmith/*/__init__.py")}
    assert packages == set(LAYER_INDEX) - set(BLENDER_PACKAGES)


@pytest.mark.parametrize("package", LAYER_INDEX)
def test_imports_are_relative_and_point_to_later_layers(package):
    forbidden = {"splatsmith", *BLENDER_PACKAGES}
    forbidden |= TRAINER_ONLY if package in BLENDER_PACKAGES else BLENDER_ONLY
    for file in list_package_files(package):
        imported = set(map(get_package, list_imports(file))) - {None, package}
        assert [p for p in imported if LAYER_INDEX[p] <= LAYER_INDEX[package]] == [], file
        assert not forbidden & {name.split(".")[0] for name in list_imports(file)}, file


def test_blender_reaches_no_trainer_only_library():
    blender_files = {file for package in BLENDER_PACKAGES for file in list_package_files(package)}
    pending, reached = list(blender_files), set(blender_files)
    while pending:
        file = pending.pop()
        names = list_imports(file, include_nested=file in blender_files)
        assert not TRAINER_ONLY & {name.split(".")[0] for name in names}, file
        found = {find_module_file(name) for name in names if name.startswith("addon.")} - {None}
        pending += found - reached
        reached |= found
    assert ROOT / "splatsmith" / "core" / "gaussians.py" in reached


def test_class_names_are_unique():
    trees = (ast.parse(f.read_bytes()) for p in LAYER_INDEX for f in list_package_files(p))
    counts = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []

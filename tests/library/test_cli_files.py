import io
import json
import sys

import numpy as np
import pytest
from PIL import Image
from splat_assertions import assert_appearance_close, compute_appearance
from synthetic_data import create_random_gaussians

from splatsmith import formats
from splatsmith.cli import main
from splatsmith.core import harmonics


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Red above blue, where -y is up."""
    monkeypatch.chdir(tmp_path)
    splats = create_random_gaussians(400, 2, antialiased=True)
    splats.sh[:, 0] = harmonics.convert_rgb_to_sh_dc(
        np.where(splats.means[:, 1:2] < 0, (1, 0, 0), (0, 0, 1))
    )
    formats.write_splats("in.ply", splats)
    return splats


def test_convert_changes_the_up_axis_and_sh_degree(source):
    assert main(["convert", "in.ply", "out.glb", "--degree", "1"]) == 0
    expected = compute_appearance(source.convert_to_sh_degree(1), np.diag([-1, -1, 1, 1]))
    assert_appearance_close(compute_appearance(formats.read_splats("out.glb")), expected)
    assert main(["convert", "in.ply", "out.ply", "--up=z"]) == 0
    np.testing.assert_array_equal(formats.read_splats("out.ply").means[:, 1], -source.means[:, 2])


def test_info_prints_json_and_text(source, capsys):
    assert main(["info", "in.ply", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["splats"], facts["degree"], facts["antialiased"]) == (400, 2, True)
    assert facts["max"] == source.means.max(axis=0).tolist()
    assert main(["info", "in.ply"]) == 0
    assert "splats       400\n" in capsys.readouterr().out


def test_render_is_upright_and_framed_in_any_format(source):
    main(["convert", "in.ply", "in.glb"])
    for name in ("in.ply", "in.glb"):
        options = ["--size", "80", "64", "--background", "transparent", "--device", "cpu"]
        assert main(["render", name, "-o", "out.png", *options]) == 0
        pixels = np.asarray(Image.open("out.png"))
        assert pixels.shape == (64, 80, 4)
        assert (pixels[22, 40, :3].argmax(), pixels[44, 40, :3].argmax()) == (0, 2)
        assert pixels[32, 40, 3] > 200 > 10 > pixels[[0, -1], :, 3].max()


@pytest.mark.parametrize(
    "command",
    [
        "convert in.ply in.ply",
        "convert missing.ply out.sog",
        "convert in.ply out.obj",
        "info .",
        "render in.ply -o out.txt",
        "render in.ply -o out.png --size 0 5",
        "render in.ply -o out.png --background nonesuch",
        "render in.ply -o out.png --eye 0 0 0 --target 0 0 0",
    ],
)
def test_invalid_arguments_print_one_line_and_write_nothing(source, capsys, tmp_path, command):
    assert main(command.split()) == 1
    assert capsys.readouterr().err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["in.ply"]


def test_unencodable_filename_is_escaped(source, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["convert", "in.ply", "写.splat"]) == 0
    assert rb"splats to \u5199.splat" in sys.stdout.buffer.getvalue()


def test_out_of_memory_prints_one_line(source, monkeypatch, capsys):
    monkeypatch.setattr(formats, "write_splats", lambda *_: np.empty(2**60, np.uint8))
    assert main(["convert", "in.ply", "out.ply"]) == 1
    assert capsys.readouterr().err == "The computer ran out of memory.\n"

import numpy as np
import pytest
from PIL import Image
from synthetic_captures import render_box_interior_views

from splatsmith import captures
from splatsmith.captures.view_loading import load_views
from splatsmith.cli import main


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLATSMITH_DATA", str(tmp_path / "data"))


def solve_images(tmp_path, images):
    """Every other photo is stored on its side, with an EXIF tag that says so."""
    photo_directory = tmp_path / "my фото"
    photo_directory.mkdir()
    for n, image in enumerate(images):
        exif = Image.Exif()
        exif[0x0112] = 6 if n % 2 else 1
        Image.fromarray(np.rot90(image, n % 2)).save(
            photo_directory / f"é {n}.JPG", exif=exif, quality=95
        )
    (photo_directory / "broken.jpg").write_bytes(b"junk")
    return main(["solve", str(photo_directory), "-o", str(tmp_path / "out")])


def test_photos_are_solved_upright_at_the_origin(tmp_path, capsys):
    cameras, images = render_box_interior_views(7)
    assert solve_images(tmp_path, [*images, np.zeros_like(images[0])]) == 0
    captured = capsys.readouterr()
    assert "Placed 7 of 8 images" in captured.out
    assert "Not placed: é 7.JPG" in captured.err and "broken.jpg is damaged" in captured.err

    capture = captures.read_capture(tmp_path / "out")
    solved = [photo.camera for photo in capture.photos]
    for actual, expected in zip(solved, cameras, strict=True):
        assert actual.fx == pytest.approx(expected.fx, rel=0.05)
        relative = actual.rotation @ solved[0].rotation.T
        np.testing.assert_allclose(relative, expected.rotation @ cameras[0].rotation.T, atol=0.03)
        assert actual.rotation @ (0, -1, 0) == pytest.approx(expected.rotation @ (0, 0, 1), abs=0.1)
    assert np.median([np.linalg.norm(camera.center) for camera in solved]) == pytest.approx(4)
    assert np.abs(np.median(capture.points, axis=0)).max() < 0.5
    assert len(load_views(capture.photos, None)) == 7


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (
            lambda: np.random.default_rng(0).integers(256, size=(4, 90, 120, 3), dtype="u1"),
            "only 0 of 4",
        ),
        (lambda: render_box_interior_views(5, rotation_only=True)[1], "turns but hardly moves"),
        (lambda: np.zeros((1, 8, 8, 3), "u1"), "at least 3 photos"),
    ],
)
def test_failed_solve_reports_the_cause_and_writes_nothing(tmp_path, capsys, images, cause):
    assert solve_images(tmp_path, images()) == 1
    assert cause in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} <= {"my фото", "data"}

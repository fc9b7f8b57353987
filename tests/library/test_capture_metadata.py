"""Metadata of photos: what Solve removes, the pixel limit and colour profiles."""

import struct

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin
from synthetic_data import create_orbit_cameras

from splatsmith.captures import Capture, Photo
from splatsmith.captures.color_profiles import convert_to_srgb
from splatsmith.captures.export import export_capture
from splatsmith.captures.solve import image_preparation, list_input_files
from splatsmith.captures.view_loading import load_views
from splatsmith.core.errors import SplatsmithError

OWNER_NAME = "Jane Private"
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def prepare_photo(path):
    """Return the path of the copy that Solve writes of the photo at `path`."""
    (output_directory := path.parent / "output").mkdir()
    return image_preparation.prepare_images(
        [path] * 3, 3, output_directory, output_directory, print, print
    )[0].path


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.jpg", {"restart_marker_blocks": 2}),
        ("a.jpg", {"progressive": True}),
        ("a.jpg", {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
        ("a.png", {}),
    ],
)
def test_solve_strips_identifying_metadata(tmp_path, name, options, orientation):
    tags, exif, text_chunks = ExifTags.Base, Image.Exif(), PngImagePlugin.PngInfo()
    exif.update({tags.Artist: OWNER_NAME, tags.Model: "X100", tags.Orientation: orientation})
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 51.0, 30.0)}
    exif[ExifTags.IFD.Exif] = {
        tags.CameraOwnerName: OWNER_NAME,
        tags.FocalLength: 4.25,
        tags.FocalLengthIn35mmFilm: 26,
    }
    text_chunks.add_text("Author", OWNER_NAME)
    Image.fromarray(np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype="u1")).save(
        path := tmp_path / name,
        exif=exif,
        icc_profile=SRGB_PROFILE,
        comment=OWNER_NAME,
        xmp=OWNER_NAME.encode(),
        pnginfo=text_chunks,
        **options,
    )
    path.write_bytes(path.read_bytes() + OWNER_NAME.encode())

    output_path = prepare_photo(path)
    assert OWNER_NAME.encode() not in output_path.read_bytes()
    with Image.open(output_path) as output, Image.open(path) as source:
        assert set(output.getexif()) == {tags.Model, ExifTags.IFD.Exif}
        assert output.getexif().get_ifd(ExifTags.IFD.Exif) == {
            tags.FocalLength: 4.25,
            tags.FocalLengthIn35mmFilm: 26,
        }
        assert output.size == ImageOps.exif_transpose(source).size
        assert output.info["icc_profile"] == SRGB_PROFILE
        if orientation == 1:
            assert output.tobytes() == source.tobytes()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_photo_above_the_pixel_limit_is_rejected(tmp_path):
    Image.new("L", (64, 48)).save(path := tmp_path / "a.jpg")
    sizes = struct.pack(">HH", 48, 64), struct.pack(">HH", 13_000, 20_000)
    path.write_bytes(path.read_bytes().replace(*sizes, 1))
    with pytest.raises(SplatsmithError, match="more than 250 megapixels"):
        prepare_photo(path)


def create_display_p3_profile():
    """Return the sRGB profile with its colorants replaced by Display P3's, adapted to D50."""
    profile = bytearray(SRGB_PROFILE)
    for tag, xyz in (
        (b"rXYZ", (0.51512, 0.24120, -0.00105)),
        (b"gXYZ", (0.29198, 0.69225, 0.04189)),
        (b"bXYZ", (0.15710, 0.06657, 0.78407)),
    ):
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize("is_solved", [False, True])
@pytest.mark.parametrize(
    ("name", "alpha"),
    [("a.jpg", 255), ("a.png", 128), ("a.tif", 255), ("a.webp", 255), ("a.heic", 255)],
)
def test_display_p3_photo_is_converted_to_srgb(tmp_path, name, alpha, is_solved):
    pillow_heif.register_heif_opener()
    image = Image.new("RGB" if alpha == 255 else "RGBA", (64, 48), (202, 54, 44, alpha))
    options = {} if name == "a.tif" else {"quality": 100}
    image.save(path := tmp_path / name, icc_profile=create_display_p3_profile(), **options)
    photo = Photo(name, create_orbit_cameras(1)[0], prepare_photo(path) if is_solved else path)
    expected = np.array([220, 30, 30, 255]) * alpha / 255
    np.testing.assert_allclose(load_views([photo], 32)[0].pixels[10, 10], expected, atol=3)


@pytest.mark.parametrize(
    "icc_profile", [None, SRGB_PROFILE, b"invalid"], ids=["none", "srgb", "invalid"]
)
def test_srgb_photo_is_not_transformed(icc_profile):
    image = Image.new("RGB", (8, 8))
    image.info["icc_profile"] = icc_profile
    assert convert_to_srgb(image) is image


def test_export_capture_strips_identifying_metadata(tmp_path):
    (camera,), exif = create_orbit_cameras(1), Image.Exif()
    exif[ExifTags.Base.Artist] = OWNER_NAME
    Image.new("RGB", (camera.width, camera.height), "red").save(tmp_path / "a.jpg", exif=exif)
    points = np.zeros((1, 3))
    capture = Capture([Photo("a.jpg", camera, tmp_path / "a.jpg")], points, points.astype("u1"))
    export_capture(capture, tmp_path / "exported", lambda *_: None)
    assert OWNER_NAME.encode() not in (tmp_path / "exported/images/a.jpg").read_bytes()


def test_solve_does_not_list_marked_masks_as_photos(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.jpg").touch()
        (tmp_path / f"{name}.jpg.mask.png").touch()
    assert [path.name for path in list_input_files([tmp_path])] == ["a.jpg", "b.jpg", "c.jpg"]

from dataclasses import replace
from fractions import Fraction
from unittest.mock import Mock

import av
import numpy as np
import OpenImageIO
import pillow_heif
import pycolmap
import pytest
from PIL import Image, ImageOps
from synthetic_captures import (
    compute_centroid,
    create_gaussian_spot_image,
    write_capture,
    write_image,
)
from synthetic_data import create_orbit_cameras

from splatsmith import captures
from splatsmith.captures import Capture, LensDistortion, Photo, hdr, video
from splatsmith.captures.capture import create_cube_face_photos
from splatsmith.captures.export import export_capture
from splatsmith.captures.solve import image_preparation
from splatsmith.captures.view_loading import load_views
from splatsmith.core.cameras import Camera
from splatsmith.core.errors import SplatsmithError

(CAMERA,) = create_orbit_cameras(1)
WIDE_CAMERA = Camera(np.eye(4), 210, 200, 155, 122, 320, 240)


def load_single_view(path, camera=CAMERA, size=None, **photo_fields):
    return load_views([Photo(path.name, camera, path, **photo_fields)], size)[0]


def create_uniform_image(values, dtype=np.uint8):
    return np.tile(np.array(values, dtype), (48, 64, 1))


def create_pillow_writer(mode):
    return lambda path, pixels: Image.fromarray(pixels.squeeze()).convert(mode).save(path)


def write_with_oiio(path, pixels):
    assert OpenImageIO.ImageBuf(pixels).write(str(path))


def write_heic(path, pixels):
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(path, quality=-1, chroma=444)


@pytest.mark.parametrize(
    ("name", "write", "pixels", "expected"),
    [
        (
            "a.JPG",
            create_pillow_writer("RGB"),
            create_uniform_image([200, 100, 50]),
            [200, 100, 50, 255],
        ),
        (
            "cmyk.jpg",
            create_pillow_writer("CMYK"),
            create_uniform_image([200, 100, 50]),
            [200, 100, 50, 255],
        ),
        ("grey.png", create_pillow_writer("L"), create_uniform_image([77]), [77, 77, 77, 255]),
        (
            "grey16.png",
            write_with_oiio,
            create_uniform_image([77 * 257], np.uint16),
            [77, 77, 77, 255],
        ),
        (
            "rgb16.png",
            write_with_oiio,
            create_uniform_image([51400, 25700, 0], np.uint16),
            [200, 100, 0, 255],
        ),
        (
            "rgb16.TIF",
            write_with_oiio,
            create_uniform_image([51400, 25700, 0], np.uint16),
            [200, 100, 0, 255],
        ),
        (
            "rgba.png",
            create_pillow_writer("RGBA"),
            create_uniform_image([200, 100, 50, 128]),
            [100, 50, 25, 128],
        ),
        (
            "rgba.tif",
            create_pillow_writer("RGBA"),
            create_uniform_image([200, 100, 50, 128]),
            [100, 50, 25, 128],
        ),
        (
            "opaque.png",
            create_pillow_writer("RGBA"),
            create_uniform_image([200, 100, 50, 255]),
            [200, 100, 50, 255],
        ),
        (
            "linear.exr",
            write_with_oiio,
            create_uniform_image([0.2159, 7, 0], np.float32),
            [128, 255, 0, 255],
        ),
        (
            "alpha.exr",
            write_with_oiio,
            create_uniform_image([0.108, 0.5, 0, 0.5], np.float16),
            [64, 128, 0, 128],
        ),
        ("phone.HEIC", write_heic, create_uniform_image([200, 100, 50]), [200, 100, 50, 255]),
    ],
)
def test_image_formats_decode_to_premultiplied_srgb(tmp_path, name, write, pixels, expected):
    write(tmp_path / name, pixels)
    view = load_single_view(tmp_path / name)
    np.testing.assert_allclose(view.pixels[20, 20], expected, atol=1)
    assert view.has_alpha == (expected[3] < 255)
    assert view.pixels.flags.c_contiguous and view.pixels.flags.writeable


@pytest.mark.parametrize("size", [None, 150])
@pytest.mark.parametrize(
    "lens",
    [
        None,
        LensDistortion("OPENCV", (0.2, 0.05, 0.01, -0.01)),
        LensDistortion("SIMPLE_RADIAL", (-0.3,)),
        LensDistortion("OPENCV_FISHEYE", (0.02, 0, 0, 0)),
    ],
)
def test_downscaling_and_undistortion_preserve_marker_projection(tmp_path, lens, size):
    point = np.array([[0.45, -0.3, 1]])
    marker_position = (
        lens.project_to_pixels(WIDE_CAMERA, *point[0, :2])
        if lens
        else WIDE_CAMERA.project_points(point)[0][0]
    )
    Image.fromarray(create_gaussian_spot_image(320, 240, marker_position)).save(
        tmp_path / "a.jpg", quality=100
    )
    view = load_single_view(tmp_path / "a.jpg", WIDE_CAMERA, size, lens=lens)
    assert view.pixels.shape[:2] == (view.camera.height, view.camera.width)
    assert (view.pixels[..., 3] == 255).all()
    centroid = compute_centroid(view.pixels[..., 0] * (view.pixels[..., 0] > 2))
    np.testing.assert_allclose(centroid, view.camera.project_points(point)[0][0], atol=0.1)


def test_panorama_marker_projects_to_its_cube_face(tmp_path):
    point = np.array([[1, -0.2, 0.3]])
    reference = pycolmap.Camera(model="EQUIRECTANGULAR", width=400, height=200, params=[400, 200])
    write_image(
        tmp_path / "a.png", create_gaussian_spot_image(400, 200, reference.img_from_cam(point[0]))
    )
    faces = load_views(create_cube_face_photos("a", tmp_path / "a.png", np.eye(4), 400), None)
    (face,) = (view for view in faces if view.pixels[..., 0].any())
    np.testing.assert_allclose(
        compute_centroid(face.pixels[..., 0]), face.camera.project_points(point)[0][0], atol=0.1
    )


def test_exif_orientation_applies_only_if_the_aspect_ratio_requires_it(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(create_gaussian_spot_image(64, 48, (10, 20))).save(
        tmp_path / "a.png", exif=exif
    )
    unrotated, rotated = (
        load_single_view(tmp_path / "a.png", camera)
        for camera in (CAMERA, CAMERA.resize_viewport(48, 64))
    )
    np.testing.assert_allclose(compute_centroid(unrotated.pixels[..., 0]), (10, 20), atol=0.01)
    np.testing.assert_allclose(compute_centroid(rotated.pixels[..., 0]), (28, 10), atol=0.01)


@pytest.mark.parametrize(
    ("name", "max_value"), [("photo0.png.png", 255), ("photo0.jpg", 255), ("photo0.png", 1)]
)
def test_masks_are_located_resized_and_binarized(tmp_path, name, max_value):
    write_capture(tmp_path, 2)
    mask = np.zeros((96, 128, 3), np.uint8)
    mask[:, 64:] = max_value
    write_image(tmp_path / "masks" / name, mask)
    masked, plain = load_views(captures.read_capture(tmp_path).photos, 32)
    assert plain.mask is None
    assert masked.mask.tolist() == [[0] * 16 + [255] * 16] * 24


def test_unreadable_photos_are_skipped_with_a_notice(tmp_path):
    write_capture(tmp_path, 4)
    (tmp_path / "images/photo1.png").write_bytes(b"junk")
    write_image(tmp_path / "images/photo2.png", np.zeros((30, 30, 3), np.uint8))
    photos = captures.read_capture(tmp_path).photos
    views = load_views(photos, None)
    assert [view.name for view in views] == ["photo0.png", "photo3.png"]
    assert "photo1.png is damaged" in views.notices[0] and "photo2.png is 30×30" in views.notices[0]
    with pytest.raises(SplatsmithError, match="No photo can be read"):
        load_views(photos[1:3], None)


def test_views_spilled_to_disk_are_unchanged(tmp_path):
    photos = []
    for index, noise in enumerate(
        np.random.default_rng(0).integers(256, size=(4, 48, 64, 3), dtype="u1")
    ):
        write_image(path := tmp_path / f"{index}.png", noise)
        photos.append(Photo(path.name, CAMERA, path, mask=path))
    in_memory, spilled = (
        load_views(photos, None),
        load_views(photos, None, memory_budget_bytes=20_000),
    )
    assert spilled[0] is spilled[0] and spilled[3] is not spilled[3]
    for a, b in zip(in_memory, spilled, strict=True):
        assert np.array_equal(a.pixels, b.pixels) and np.array_equal(a.mask, b.mask)


def write_video(path, frames, rotation=0, pixel_aspect=1, is_mirrored=False, **options):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"crf": "10", **options})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        stream.set_display_rotation(rotation, hflip=is_mirrored)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame))))
        container.mux(stream.encode())


# The signal values of BT.2408's reference white and 18% grey, and of sRGB red at reference white.
@pytest.mark.parametrize(
    "transfer, signals",
    [
        (hdr.HLG, [(0.75, 0.75, 0.75), (0.38, 0.38, 0.38), (0.708, 0.267, 0.13)]),
        (hdr.PQ, [(0.58, 0.58, 0.58), (0.38, 0.38, 0.38), (0.533, 0.327, 0.22)]),
    ],
)
def test_hdr_video_is_tone_mapped(tmp_path, transfer, signals):
    stripes = np.uint16(np.array(signals) * 65535)[None].repeat(32, 0).repeat(32, 1)
    frame = av.VideoFrame.from_ndarray(stripes, "rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace="BT2020")
    with av.open(path := tmp_path / "a.mov", "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "1"}, width=96, height=32)
        codec = stream.codec_context
        codec.pix_fmt, codec.color_trc, codec.colorspace = frame.format.name, transfer, 9
        container.mux([*stream.encode(frame), *stream.encode()])
    white, gray, red = np.array(video.convert_frame_to_image(next(video.iter_frames(path))))[
        16, 16::32
    ]
    np.testing.assert_allclose([white, gray], [[231] * 3, [100] * 3], atol=5)
    np.testing.assert_allclose(red, (231, 0, 0), atol=12)


def test_video_display_rotation_is_applied(tmp_path):
    frames = [
        np.rot90(create_gaussian_spot_image(64, 48, (10 + 8 * index, 20))) for index in range(5)
    ]
    write_video(path := tmp_path / "a.mov", frames, rotation=-90)
    views = load_views(
        [Photo(str(index), CAMERA, path, frame=index) for index in (1, 4, 0, 9)], None
    )
    centroid = [compute_centroid(view.pixels[..., 0] > 100) for view in views]
    np.testing.assert_allclose(centroid, [(18, 20), (42, 20), (10, 20)], atol=0.3)
    assert "beyond the end" in views.notices[0]


@pytest.mark.parametrize(("rotation", "size"), [(0, (96, 48)), (90, (48, 96))])
def test_anamorphic_video_keyframes_have_square_pixels(tmp_path, rotation, size):
    frames = [create_gaussian_spot_image(64, 48, (10 + 14 * index, 20)) for index in range(4)]
    write_video(tmp_path / "a.mp4", frames, rotation, pixel_aspect=1.5)
    sfm_images = image_preparation.prepare_images(
        [tmp_path / "a.mp4"], 4, tmp_path, tmp_path, lambda *_: None, print
    )
    assert [sfm_image.size for sfm_image in sfm_images] == [size] * 4


def test_keyframes_are_sharp_and_skip_static_segments(tmp_path):
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(200, size=(6, 60, 3), dtype="u1")).resize((960, 96))
    sharp = np.asarray(coarse) + rng.integers(40, size=(96, 960, 1), dtype="u1")
    x_offsets = [*range(0, 120, 2), *[120] * 60, *range(120, 240, 2)]
    frames = [
        (np.asarray(coarse) + 20 if index % 3 else sharp)[:, x : x + 128]
        for index, x in enumerate(x_offsets)
    ]
    write_video(tmp_path / "a.mp4", frames)
    keyframe_indices = video.select_keyframes(tmp_path / "a.mp4", 20, lambda fraction: None)
    assert 16 <= len(keyframe_indices) <= 20
    assert all(index % 3 == 0 for index in keyframe_indices)
    assert sum(60 <= index < 120 for index in keyframe_indices) <= 1


def test_exported_capture_is_a_pinhole_model_that_pycolmap_reads(tmp_path):
    point, lens = np.array([[0.45, -0.3, 1]]), LensDistortion("BROWN", (0.2, 0, 0, 0, 0.1, 0.1))
    write_image(
        tmp_path / "a.png",
        create_gaussian_spot_image(320, 240, lens.project_to_pixels(WIDE_CAMERA, *point[0, :2]), 3),
    )
    write_image(
        tmp_path / "b.png",
        create_gaussian_spot_image(320, 240, WIDE_CAMERA.project_points(point)[0][0], 3),
    )
    plain = Photo("x y", WIDE_CAMERA, tmp_path / "b.png")
    photos = [
        Photo("x y.png", WIDE_CAMERA, tmp_path / "a.png", lens, mask=tmp_path / "a.png"),
        replace(plain, camera=WIDE_CAMERA.resize_viewport(1280, 960)),
        plain,
    ]
    export_capture(
        Capture(photos, point, np.array([[1, 2, 3]], "u1")), tmp_path / "out", lambda *_: None
    )
    model = pycolmap.Reconstruction(tmp_path / "out/sparse/0")
    assert model.num_images() == 3 and model.point3D(1).color.tolist() == [1, 2, 3]
    for image in model.images.values():
        pixels = np.asarray(Image.open(tmp_path / "out/images" / image.name))[..., 0]
        assert image.camera.model_name == "PINHOLE" and " " not in image.name
        np.testing.assert_allclose(
            compute_centroid(pixels * (pixels > 4)), image.project_point(point[0]), atol=0.1
        )
    assert sum(bool(photo.mask) for photo in captures.read_capture(tmp_path / "out").photos) == 1
    with pytest.raises(SplatsmithError, match="new or empty folder"):
        export_capture(Capture(photos), tmp_path / "out", lambda *_: None)


@pytest.mark.parametrize("packet_index", [5, 14])
def test_video_is_decoded_past_a_damaged_frame(tmp_path, packet_index):
    frames = [create_gaussian_spot_image(64, 48, (3 + 2 * index, 20)) for index in range(30)]
    write_video(path := tmp_path / "a.mp4", frames)
    with av.open(path) as container:
        packet = list(container.demux(video=0))[packet_index]
        damaged_index = round(packet.pts * packet.time_base * 30)
    with path.open("r+b") as file:
        file.seek(packet.pos)
        file.write(bytes(packet.size))

    sfm_images = image_preparation.prepare_images(
        [path], 30, tmp_path, tmp_path, print, report_notice := Mock()
    )
    assert sfm_images[-1].name >= "a_000020"
    report_notice.assert_called_once_with("Skipped 1 of 30 frames of a.mp4 that cannot be decoded.")
    views = load_views([Photo(str(index), CAMERA, path, frame=index) for index in range(30)], None)
    assert [int(view.name) for view in views] == sorted(set(range(30)) - {damaged_index})
    assert f"(frame {damaged_index}) is damaged" in views.notices[0]


def test_video_with_an_undecodable_end_produces_a_notice(tmp_path):
    frames = [create_gaussian_spot_image(64, 48, (index / 2, 20)) for index in range(120)]
    write_video(path := tmp_path / "a.mp4", frames)
    with av.open(path) as container:
        *_, last_packet = packets = list(container.demux(video=0))[30:120]
    with path.open("r+b") as file:
        file.seek(packets[0].pos)
        file.write(bytes(last_packet.pos + last_packet.size - packets[0].pos))
    video.select_keyframes(path, 10, lambda fraction: None, report_notice := Mock())
    assert "of the 4.0 s of a.mp4 can be decoded" in report_notice.call_args.args[0]


@pytest.mark.parametrize("rotation", [0, 180])
def test_interlaced_video_is_deinterlaced(tmp_path, rotation):
    frames = np.zeros((4, 48, 64, 3), np.uint8)
    for field_index in range(8):  # A bar that moves by 7 pixels per field.
        frames[field_index // 2, field_index % 2 :: 2, 7 * field_index : 7 * field_index + 6] = 255
    write_video(path := tmp_path / "a.mp4", frames, rotation, flags="+ildct+ilme")
    views = load_views([Photo(str(index), CAMERA, path, frame=index) for index in range(4)], None)
    assert len(views) == 4
    for view in list(views)[1:3]:
        pixels = np.rot90(view.pixels[4:-4, :, 0], rotation // 90).astype(float)
        assert np.abs(np.diff(pixels, axis=0)).mean() < 5
        assert compute_centroid(pixels)[0] == pytest.approx(14 * int(view.name) + 6.5, abs=4.5)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_video_keyframes_follow_the_display_matrix(tmp_path, rotation, is_mirrored):
    frames = [create_gaussian_spot_image(64, 48, (10 + 14 * index, 12)) for index in range(4)]
    write_video(path := tmp_path / "a.mp4", frames, rotation, is_mirrored=is_mirrored)
    sfm_image = image_preparation.prepare_images([path], 4, tmp_path, tmp_path, print, print)[0]
    expected = np.rot90(frames[0], rotation // 90)[:, :: -1 if is_mirrored else 1]
    with Image.open(sfm_image.path) as image:
        np.testing.assert_allclose(np.asarray(image), expected, atol=30)


@pytest.mark.parametrize("is_mask_displayed", [False, True])
@pytest.mark.parametrize("camera", [CAMERA, CAMERA.resize_viewport(48, 64)])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_mask_follows_the_exif_orientation_of_its_photo(
    tmp_path, orientation, camera, is_mask_displayed
):
    exif, pixels = Image.Exif(), create_gaussian_spot_image(64, 48, (10, 14))
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        mask = np.array(ImageOps.exif_transpose(image)) if is_mask_displayed else pixels
    write_image(tmp_path / "mask.png", mask)
    view = load_single_view(tmp_path / "a.png", camera, mask=tmp_path / "mask.png")
    np.testing.assert_allclose(
        compute_centroid(view.mask), compute_centroid(view.pixels[..., 0]), atol=0.1
    )


@pytest.mark.parametrize("flags", ["+ildct+ilme", "-ildct"])
def test_decoded_frames_preserve_time_and_color_space(tmp_path, flags):
    frames = [create_uniform_image([200, 100, 50])] * 6
    write_video(path := tmp_path / "a.mp4", frames, flags=flags, colorspace="bt709")
    decoded_frames = list(video.iter_frames(path))
    assert [frame.time for frame in decoded_frames] == pytest.approx(np.arange(6) / 30)
    assert {frame.colorspace for frame in decoded_frames} == {1}  # BT.709 in ITU-T H.273.

import json
import shutil
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap
import pytest
from PIL import Image
from synthetic_captures import write_capture, write_image, write_text_model, write_transforms
from synthetic_data import create_orbit_cameras

from splatsmith import captures
from splatsmith.captures import colmap, poses
from splatsmith.captures.seed_points import read_seed_points
from splatsmith.core.cameras import Camera
from splatsmith.core.errors import SplatsmithError

SHARED_DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared/data"
GRAY_IMAGE = np.full((48, 64, 3), 90, np.uint8)


def assert_same_cameras(photos, cameras):
    assert len(photos) == len(cameras)
    for photo, camera in zip(photos, cameras, strict=True):
        for field, value in vars(camera).items():
            np.testing.assert_allclose(getattr(photo.camera, field), value, atol=1e-9)


@pytest.mark.parametrize("encoding", ["binary", "text"])
@pytest.mark.parametrize(
    "model", [name for name in colmap.CAMERA_MODELS if name != "EQUIRECTANGULAR"]
)
def test_camera_model_projection_matches_pycolmap(tmp_path, model, encoding):
    focal_count, param_count = colmap.CAMERA_MODELS[model]
    distortion_params = (
        [0.6, 1.1] if model == "EUCM" else np.linspace(0.09, -0.02, param_count - focal_count - 2)
    )
    options = pycolmap.SyntheticDatasetOptions(
        num_rigs=1, num_cameras_per_rig=2, num_frames_per_rig=2, num_points3D=20
    )
    options.camera_model_id = getattr(pycolmap.CameraModelId, model)
    options.camera_params = [*[1200, 1250][:focal_count], 500, 390, *distortion_params]
    reference = pycolmap.synthesize_dataset(options)
    getattr(reference, f"write_{encoding}")(tmp_path)

    capture = captures.read_capture_cameras(tmp_path)
    assert sorted(map(tuple, capture.points)) == sorted(
        tuple(point.xyz) for point in reference.points3D.values()
    )
    assert len(capture.photos) == 4
    for photo in capture.photos:
        image, camera = reference.find_image_with_name(photo.name), photo.camera
        pixel_coordinates = camera.project_points(capture.points)[0]
        if photo.lens:
            rays = (pixel_coordinates - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
            pixel_coordinates = np.transpose(photo.lens.project_to_pixels(camera, *rays.T))
        np.testing.assert_allclose(
            pixel_coordinates, [*map(image.project_point, capture.points)], atol=1e-6
        )


def test_panorama_cube_face_projection_matches_pycolmap(tmp_path):
    (tmp_path / "cameras.txt").write_text("1 EQUIRECTANGULAR 400 200 400 200")
    (tmp_path / "images.txt").write_text("1 1 0 0 0 0 0 0 1 round.jpg")
    reference = pycolmap.Camera(model="EQUIRECTANGULAR", width=400, height=200, params=[400, 200])
    faces = captures.read_capture_cameras(tmp_path).photos
    assert len(faces) == 6
    for face in faces:
        camera = face.camera
        u, v = face.lens.project_to_pixels(camera, np.array(0.3), np.array(-0.4))
        expected = reference.img_from_cam(np.array([0.3, -0.4, 1]) @ camera.rotation)
        assert (u / camera.width * 400, v / camera.height * 200) == pytest.approx(expected)


SELECTED_PATHS = [
    ".",
    "sparse",
    "sparse/0",
    "sparse/0/points3D.txt",
    "images",
    "images/ü b/0.PNG",
    "..",
    "x",
]


@pytest.mark.parametrize("selected_path", SELECTED_PATHS)
def test_capture_is_found_from_any_file_or_directory(tmp_path, selected_path):
    root = tmp_path / "写真 [1]"
    cameras = write_capture(root, names=[f"ü b/{index}.PNG" for index in range(8)])
    (root / "x").touch()
    capture = captures.read_capture(root / selected_path)
    assert_same_cameras(capture.photos, cameras)
    assert (capture.name, capture.notices) == (root.name, ())


def test_unrelated_subdirectory_does_not_resolve_to_the_capture(tmp_path):
    write_capture(tmp_path)
    write_image(tmp_path / "holiday/a.png", GRAY_IMAGE)
    with pytest.raises(SplatsmithError, match="No cameras were found"):
        captures.read_capture(tmp_path / "holiday")


def test_ambiguous_directory_error_lists_the_captures(tmp_path):
    write_capture(tmp_path / "a"), write_capture(tmp_path / "b")
    with pytest.raises(SplatsmithError, match="Select one of a, b"):
        captures.read_capture(tmp_path)


def test_largest_colmap_submodel_is_selected(tmp_path):
    write_capture(tmp_path)
    (tmp_path / "sparse/0").rename(tmp_path / "sparse/1")
    write_text_model(tmp_path / "sparse/0", create_orbit_cameras(2), ["photo0.png", "photo1.png"])
    assert len(captures.read_capture(tmp_path).photos) == 8
    assert len(captures.read_capture(tmp_path / "sparse/0").photos) == 2


@pytest.mark.parametrize(
    "image_name",
    [
        "images/Sub/é.png",
        "sub\\É.PNG",
        unicodedata.normalize("NFD", "Sub/é.png"),
        "Sub/é.jpg",
        "C:\\work\\images\\Sub\\é.png",
        "/home/someone/images/Sub/é.png",
    ],
)
def test_photo_paths_from_other_systems_are_resolved(tmp_path, image_name):
    write_text_model(tmp_path / "sparse", create_orbit_cameras(1), [image_name])
    write_image(path := tmp_path / "images/Sub/é.png", GRAY_IMAGE)
    assert captures.read_capture(tmp_path).photos[0].path == path


def test_image_directory_defaults_to_the_highest_resolution(tmp_path):
    write_capture(tmp_path, image_directory_name="images_2")
    shutil.copytree(tmp_path / "images_2", tmp_path / "images_16")
    assert captures.read_capture(tmp_path).photos[0].path.parent.name == "images_2"
    assert captures.read_capture(tmp_path / "images_16").photos[0].path.parent.name == "images_16"


def test_missing_photos_are_dropped_with_a_notice(tmp_path):
    write_capture(tmp_path)
    (tmp_path / "images/photo3.png").unlink()
    capture = captures.read_capture(tmp_path)
    assert len(capture.photos) == 7
    assert capture.notices == ("1 of 8 photos are missing and left out: photo3.png.",)
    shutil.rmtree(tmp_path / "images")
    with pytest.raises(SplatsmithError, match="None of the 8 photos"):
        captures.read_capture(tmp_path)


@pytest.mark.parametrize(
    "edit_text",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " \n\n"),
        lambda text: text.replace("1.5 2.5 -1 3.5 4.5 -1\n", ""),
        lambda text: text.replace(" ", "\t").lower().rstrip(),
    ],
)
def test_text_model_accepts_bom_and_whitespace_variants(tmp_path, edit_text):
    cameras = write_capture(tmp_path)
    for file in (tmp_path / "sparse/0").iterdir():
        file.write_bytes(edit_text(file.read_text()).encode())
    capture = captures.read_capture(tmp_path)
    assert_same_cameras(capture.photos, cameras)
    assert capture.colors.tolist() == [[200, 100, 1]]


@pytest.mark.parametrize(
    ("part", "content", "expected_message"),
    [
        ("cameras.txt", "1 TOASTER 4 4 1", "unknown camera model TOASTER"),
        ("cameras.txt", "1 PINHOLE 4 4 1,5 1 2 2", "Line 1"),
        ("cameras.txt", "9 PINHOLE 4 4 1 1 2 2", "uses camera 1"),
        ("images.txt", "# nothing", "lists no cameras"),
        ("images.txt", "1 nan 0 0 0 0 0 0 1 a.png", "not finite"),
        ("images.txt", "1 0 0 0 0 0 0 0 1 a.png", "no rotation"),
        ("images.txt", "1 1 0 0 0 0 0 0 1 a.png\n\n2 1 0 0 0 0 0 0 1", "Line 3"),
        ("points3D.txt", "1 2 3", "not a list of points"),
    ],
)
def test_malformed_text_model_error_states_the_cause(tmp_path, part, content, expected_message):
    write_capture(tmp_path)
    (tmp_path / "sparse/0" / part).write_text(content)
    with pytest.raises(SplatsmithError, match=expected_message):
        captures.read_capture(tmp_path)


@pytest.mark.parametrize("part", ["cameras", "images", "points3D"])
@pytest.mark.parametrize("size_fraction", [0, 0.5])
def test_truncated_binary_model_is_rejected(tmp_path, part, size_fraction):
    pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions()).write_binary(tmp_path)
    file = tmp_path / f"{part}.bin"
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * size_fraction)])
    with pytest.raises(SplatsmithError, match=f"{part}.bin is truncated"):
        captures.read_capture_cameras(tmp_path)


def test_nerf_uses_its_own_split_and_infers_image_size(tmp_path):
    cameras, angle = create_orbit_cameras(4), 2 * np.arctan(0.5 / 1.2)
    for split, part in (("test", cameras[:1]), ("train", cameras[1:])):
        names = [f"./{split}/r_{index}" for index in range(len(part))]
        write_transforms(tmp_path / f"transforms_{split}.json", part, names, camera_angle_x=angle)
        for name in names:
            write_image(tmp_path / f"{name}.png", GRAY_IMAGE)
    for selected_path in ("transforms_test.json", "test/r_0.png", "."):
        train_photos, test_photos = captures.read_capture(
            tmp_path / selected_path
        ).split_train_test(2)
        assert_same_cameras(test_photos + train_photos, cameras)
        assert len(test_photos) == 1


def test_nerfstudio_distortion_masks_and_points_are_read(tmp_path):
    shared_fields = {
        "w": 64,
        "h": 48,
        "fl_x": 70,
        "fl_y": 71,
        "cx": 30,
        "cy": 25,
        "k1": 0.1,
        "p2": 0.01,
    }
    file = tmp_path / "transforms.json"
    write_transforms(
        file,
        create_orbit_cameras(2),
        ["images/a.png", "images/b.png"],
        ply_file_path="p.ply",
        **shared_fields,
    )
    document = json.loads(file.read_text())
    document["frames"][1] |= {"fl_x": 90, "camera_model": "OPENCV_FISHEYE", "mask_path": "m/b.png"}
    file.write_text(json.dumps(document))
    for name in ("images_2/a.png", "images_2/b.png", "m/b.png"):
        write_image(tmp_path / name, GRAY_IMAGE)
    header = "".join(f"property float {name}\n" for name in ("x", "y", "z", "red", "green", "blue"))
    ply = f"ply\nformat ascii 1.0\nelement vertex 1\n{header}end_header\n1 2 3 1 0.2 0\n"
    (tmp_path / "p.ply").write_text(ply)

    capture = captures.read_capture(tmp_path)
    first, second = capture.photos
    assert (first.camera.fx, first.lens) == (
        70,
        captures.LensDistortion("OPENCV", (0.1, 0, 0, 0.01)),
    )
    assert (second.camera.fx, second.lens.model) == (90, "OPENCV_FISHEYE")
    assert (first.mask, second.mask) == (None, tmp_path / "m/b.png")
    assert (capture.points.tolist(), capture.colors.tolist()) == ([[1, 2, 3]], [[255, 51, 0]])


def read_transforms(directory, first_frame=(), **shared_fields):
    """Write and read three cameras without photos. `first_frame` overrides the first's keys."""
    file = directory / "transforms.json"
    write_transforms(
        file, create_orbit_cameras(3), ["a.png", "b.png", "c.png"], w=64, h=48, **shared_fields
    )
    document = json.loads(file.read_text())
    document["frames"][0].update(first_frame)
    file.write_text(json.dumps(document))
    return captures.read_capture_cameras(directory)


@pytest.mark.parametrize(
    "frame_fields", [{"fl_x": 32}, {"camera_angle_x": np.pi / 2}, {"x_fov": 90}]
)
def test_frame_focal_length_overrides_both_shared_values(tmp_path, frame_fields):
    first, second, _ = read_transforms(tmp_path, frame_fields, fl_x=70, fl_y=71).photos
    assert (first.camera.fx, first.camera.fy) == pytest.approx((32, 32))
    assert (second.camera.fx, second.camera.fy) == (70, 71)


def test_fisheye624_has_twelve_distortion_params(tmp_path):
    params = np.linspace(0.01, 0.12, 12).tolist()
    frame_fields = {"distortion_params": params}
    photo = read_transforms(tmp_path, frame_fields, fl_x=70, camera_model="FISHEYE624").photos[0]
    assert photo.lens == captures.LensDistortion("RAD_TAN_THIN_PRISM_FISHEYE", tuple(params))


def test_instant_ngp_lenses_are_converted_or_rejected(tmp_path):
    assert len(read_transforms(tmp_path, fl_x=70, latlong=True).photos) == 3 * 6
    for key, value in (("equirectangular", True), ("orthographic", True), ("ftheta_p0", 0)):
        with pytest.raises(SplatsmithError, match=f"lens {key} is not supported"):
            read_transforms(tmp_path, {key: value}, fl_x=70)


def test_instant_ngp_dynamic_masks_produce_a_notice(tmp_path):
    write_image(tmp_path / "b.png", GRAY_IMAGE)
    assert not read_transforms(tmp_path, fl_x=70).notices
    write_image(tmp_path / "dynamic_mask_b.png", GRAY_IMAGE)
    assert "dynamic_mask files are not used" in read_transforms(tmp_path, fl_x=70).notices[0]


@pytest.mark.parametrize(
    ("splits", "test_names"),
    [
        ({"val_filenames": ["a.png"], "test_filenames": ["./b.png"]}, ["b.png"]),
        ({"val_filenames": ["a.png"]}, ["a.png"]),
        (dict.fromkeys(("train_filenames", "test_filenames"), ("a.png", "b.png", "c.png")), []),
    ],
)
def test_nerfstudio_split_lists_select_the_test_photos(tmp_path, splits, test_names):
    capture = read_transforms(tmp_path, fl_x=70, **splits)
    assert [photo.name for photo in capture.split_train_test(0)[1]] == test_names


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("{", "not valid JSON"),
        ("{}", "no list of frames"),
        ('{"frames": [], "test_filenames": [1]}', "not lists of file names"),
        ('{"frames": [{"file_path": ""}]}', "Frame 1 .* names no file"),
        ('{"frames": [{"file_path": "a"}]}', "Frame 1 .* has no transform_matrix"),
        (
            '{"frames": [{"file_path": "a", "transform_matrix": [[1,0,0,0],[0,1,0,0],[0,0,1,0]]}]}',
            "fl_x",
        ),
    ],
)
def test_malformed_transforms_error_states_the_cause(tmp_path, content, expected_message):
    (tmp_path / "transforms.json").write_text(content)
    with pytest.raises(SplatsmithError, match=expected_message):
        captures.read_capture(tmp_path)


def test_holdout_interval_starts_at_the_first_photo(tmp_path):
    write_capture(tmp_path)
    capture = captures.read_capture(tmp_path)
    assert [photo.name for photo in capture.split_train_test(4)[1]] == ["photo0.png", "photo4.png"]
    with pytest.raises(SplatsmithError, match="none is left"):
        capture.split_train_test(1)


def test_collected_capture_is_relocatable(tmp_path):
    cameras = write_capture(tmp_path / "source")
    captures.save_capture(captures.read_capture(tmp_path / "source"), tmp_path / "job")
    captures.collect_photos(tmp_path / "job")
    shutil.rmtree(tmp_path / "source")
    capture = captures.load_capture((tmp_path / "job").rename(tmp_path / "moved"))
    assert_same_cameras(capture.photos, cameras)
    assert not capture.find_missing_photos()


@pytest.mark.parametrize("azimuths", [np.linspace(0, 6, 12), np.linspace(0, 1, 12)])
def test_up_vector_is_estimated_from_pitched_cameras(azimuths):
    up = np.array([0.48, -0.6, 0.64])
    tilt = poses.compute_shortest_rotation(np.array([0.0, 0, 1]), up)
    eyes = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.ones(12)])
    cameras = [Camera.create_look_at(eye, (0, 0, 0), (0, 0, 1), 50, 64, 48) for eye in eyes]
    upright_rotation = poses.compute_upright_rotation(
        [poses.transform_camera(camera, tilt) for camera in cameras], None
    )
    assert (upright_rotation[:3, :3] @ up)[2] > np.cos(np.radians(5))


@pytest.mark.skipif(not SHARED_DATA_DIRECTORY.exists(), reason="../shared/data is not there")
def test_sample_captures_and_camera_files_are_read():
    for path in (SHARED_DATA_DIRECTORY / "cameras").iterdir():
        assert captures.read_capture_cameras(path).photos
    for path in (SHARED_DATA_DIRECTORY / "captures").iterdir():
        assert not captures.read_capture(path).notices


@pytest.mark.parametrize("observations", ["", "1 2 -1 " * 5])
@pytest.mark.parametrize("prefix", ["Site A ", "2024 06 ", "2024 ", ""])
def test_image_names_may_end_in_a_number(tmp_path, prefix, observations):
    names = [f"{prefix}{index:04}" for index in range(8)]
    write_text_model(tmp_path, create_orbit_cameras(8), names)
    path = tmp_path / "images.txt"
    path.write_text(path.read_text().replace("1.5 2.5 -1 3.5 4.5 -1", observations))
    assert [photo.name for photo in captures.read_capture_cameras(tmp_path).photos] == names


def write_converted_capture(root, distorted_model_name="0", undistorted_count=8):
    """Write the layout of 3DGS's convert.py, with eight distorted photos in input/."""
    cameras, names = create_orbit_cameras(8), [f"photo{index}.png" for index in range(8)]
    write_capture(root, cameras=cameras[:undistorted_count])
    model_directory = root / "distorted/sparse" / distorted_model_name
    write_text_model(model_directory, cameras, names, model=("OPENCV", (0.15, 0, 0, 0)))
    for name in names:
        write_image(root / "input" / name, GRAY_IMAGE)


@pytest.mark.parametrize(
    ("selected_path", "deleted_directory", "expected_directory"),
    [
        (".", None, "images"),
        ("input", None, "input"),
        ("input/photo0.png", None, "input"),
        ("input", "distorted", "images"),
        (".", "images", "input"),
    ],
)
def test_distorted_photos_are_paired_with_distorted_cameras(
    tmp_path, selected_path, deleted_directory, expected_directory
):
    write_converted_capture(tmp_path)
    if deleted_directory:
        shutil.rmtree(tmp_path / deleted_directory)
    photo = captures.read_capture(tmp_path / selected_path).photos[0]
    assert photo.path.parent.name == expected_directory
    assert (photo.lens is not None) == (expected_directory == "input")


def test_dense_model_is_paired_with_its_own_photos(tmp_path):
    write_capture(tmp_path / "dense")
    shutil.copytree(tmp_path / "dense/images", tmp_path / "images")
    photo = captures.read_capture(tmp_path / "images").photos[0]
    assert photo.path.parent == tmp_path / "dense/images"


@pytest.mark.parametrize("selected_path", [".", "images_2"])
@pytest.mark.parametrize("prefix", ["", "/home/someone/", "C:/work/"])
@pytest.mark.parametrize("filenames", [("0.png", "0.png"), ("0.png", "1.png")])
def test_camera_directories_may_be_named_like_downscaled_images(
    tmp_path, filenames, prefix, selected_path
):
    names = [f"images_{number}/{filename}" for number, filename in enumerate(filenames, start=1)]
    write_text_model(
        tmp_path / "sparse", create_orbit_cameras(2), [prefix + name for name in names]
    )
    for name in names:
        write_image(tmp_path / name, GRAY_IMAGE)
        write_image(tmp_path / "masks" / name, GRAY_IMAGE)
    photos = captures.read_capture(tmp_path / selected_path).photos
    assert [photo.path for photo in photos] == [tmp_path / name for name in names]
    assert [photo.mask for photo in photos] == [tmp_path / "masks" / name for name in names]


@pytest.mark.parametrize("directory_name", ["masks", "images"])
@pytest.mark.parametrize(
    "pattern", ["photo{}.png.mask.png", "photo{}_mask.png", "Photo{}.MASK.jpg"]
)
def test_masks_with_a_marker_are_found(tmp_path, directory_name, pattern):
    write_capture(tmp_path, 3)
    expected = [tmp_path / directory_name / pattern.format(index) for index in range(3)]
    for path in expected:
        write_image(path, GRAY_IMAGE)
    capture = captures.read_capture(tmp_path)
    assert ([photo.mask for photo in capture.photos], capture.notices) == (expected, ())


def test_registered_photo_is_not_a_mask(tmp_path):
    write_capture(tmp_path, 2, names=["face.png", "face_mask.png"])
    assert not any(photo.mask for photo in captures.read_capture(tmp_path).photos)


def test_unmatched_masks_produce_a_notice(tmp_path):
    write_capture(tmp_path, 2)
    write_image(tmp_path / "masks/matte0.png", GRAY_IMAGE)
    (notice,) = captures.read_capture(tmp_path).notices
    assert "No mask is used" in notice and "matte0.png" in notice


@pytest.mark.parametrize("full_scale", [1, 255, 65535])
@pytest.mark.parametrize("outlier", [1, 1.001, np.nan, np.inf])
def test_float_seed_color_range_is_detected(tmp_path, full_scale, outlier):
    rows = np.array([[0, 0, 0, 0.8, 0.4, 0.2], [0, 0, 0, outlier, 0, 0]]) * full_scale
    properties = "".join(f"property float {name}\n" for name in (*"xyz", "red", "green", "blue"))
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex 2\n{properties}end_header\n"
    (path := tmp_path / "points.ply").write_bytes(header.encode() + rows.astype("<f4").tobytes())
    assert read_seed_points(path)[1][0].tolist() == [204, 102, 51]


@pytest.mark.parametrize("noise_degrees", [0, 1])
@pytest.mark.parametrize("pitch_degrees", [-90, -60, 60])
@pytest.mark.parametrize("lane_headings", [(0, 180), (0, 180, 0), (0, 180, 0, 90, 270)])
def test_up_vector_is_estimated_from_drone_lanes(lane_headings, pitch_degrees, noise_degrees):
    rng, cameras = np.random.default_rng(0), []
    for heading_degrees in np.repeat(lane_headings, 8):
        heading, pitch = np.radians(rng.normal((heading_degrees, pitch_degrees), noise_degrees))
        horizontal = np.array([np.cos(heading), np.sin(heading), 0])
        forward = np.cos(pitch) * horizontal + (0, 0, np.sin(pitch))
        camera_up = (0, 0, np.cos(pitch)) - np.sin(pitch) * horizontal
        camera_up += rng.normal(0, np.radians(noise_degrees), 3)
        cameras.append(Camera.create_look_at(np.zeros(3), forward, camera_up, 50, 64, 48))
    assert poses.estimate_up_vector(cameras)[2] > np.cos(np.radians(3))


@pytest.mark.parametrize(
    ("orientation", "quarter_turn_count", "is_posed_as_stored"),
    [(1, 0, True), (6, 1, True), (3, 2, True), (8, 3, True), (6, 1, False)],
)
def test_up_vector_follows_the_exif_orientation(
    tmp_path, orientation, quarter_turn_count, is_posed_as_stored
):
    exif, cameras = Image.Exif(), create_orbit_cameras(8)
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(GRAY_IMAGE, quarter_turn_count)).save(tmp_path / "a.jpg", exif=exif)
    for _ in range(quarter_turn_count if is_posed_as_stored else 0):
        # np.rot90 moves the image's right edge to the top: x' = y, y' = -x.
        cameras = [
            replace(
                camera,
                world_to_camera=camera.world_to_camera[[1, 0, 2, 3]] * [[1], [-1], [1], [1]],
                width=camera.height,
                height=camera.width,
            )
            for camera in cameras
        ]
    photos = [captures.Photo("a.jpg", camera, tmp_path / "a.jpg") for camera in cameras]
    assert poses.estimate_up_vector(poses.list_displayed_cameras(photos))[2] > 0.999


def test_partial_model_produces_notices(tmp_path):
    write_converted_capture(tmp_path, distorted_model_name="1", undistorted_count=3)
    few_cameras_notice, larger_model_notice = captures.read_capture(tmp_path).notices
    assert "Only 3 of 8 photos have a camera" in few_cameras_notice
    assert "distorted/sparse/1 has 8 cameras" in larger_model_notice
    capture = captures.read_capture(tmp_path / "distorted/sparse/1")
    assert (len(capture.photos), capture.notices) == (8, ())

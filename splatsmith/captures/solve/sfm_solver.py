"""Feature extraction, matching and mapping with pycolmap."""

import math
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from ...core.parallel import THREAD_COUNT
from . import StageProgressCallback, pair_selection
from .image_preparation import SfmImage

_MAX_FEATURE_COUNT = 4096
_MAX_UPSAMPLED_IMAGE_SIZE = 1200  # Pixels. SIFT finds enough in larger images without upsampling.
_PURE_ROTATION_THRESHOLD = 0.0012  # Residual from noise and distortion, over the longer image side.
FEATURE_EXTRACTION_STAGE = "Finding features"


class SfmSolver:
    def __init__(
        self,
        sfm_images: list[SfmImage],
        work_directory: Path,
        report_progress: StageProgressCallback,
    ) -> None:
        self._sfm_images, self._work_directory = sfm_images, work_directory
        self._report_progress = report_progress
        self._database_path = work_directory / "database.db"
        self._image_directory = sfm_images[0].working_path.parent
        self._matched_pairs: set[tuple[int, int]] = set()
        self._cancellation_token = pycolmap.CancellationToken()
        pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
        pycolmap.set_random_seed(0)

    def _run_cancellable(
        self, stage: str, function: Callable[[], Any], progress_fraction: float | None
    ) -> Any:
        """Call `function` on a thread while reporting progress; cancel it if that raises."""
        outcome: Future[Any] = Future()

        def call_function() -> None:
            try:
                outcome.set_result(function())
            except Exception as error:
                outcome.set_exception(error)

        # A daemon thread, because the interpreter joins a pool's threads at exit.
        thread = threading.Thread(target=call_function, daemon=True)
        thread.start()
        try:
            while thread.is_alive():
                self._report_progress(stage, progress_fraction)
                thread.join(0.25)
        except BaseException:
            self._cancellation_token.cancel()
            thread.join(2)
            raise
        return outcome.result()

    def extract_features(self) -> None:
        pycolmap.Database.open(self._database_path).close()
        groups = defaultdict(list)
        for sfm_image in self._sfm_images:
            groups[sfm_image.size, sfm_image.intrinsics_key].append(sfm_image)
        for group in groups.values():
            reader, (width, height) = pycolmap.ImageReaderOptions(), group[0].working_size
            if group[0].relative_focal_length:
                focal = group[0].relative_focal_length * math.hypot(width, height)
                reader.camera_params = f"{focal},{width / 2},{height / 2},0"
            names = [sfm_image.working_path.name for sfm_image in group]
            pycolmap.import_images(
                self._database_path,
                self._image_directory,
                pycolmap.CameraMode.SINGLE,
                names,
                reader,
            )
        options = pycolmap.FeatureExtractionOptions(num_threads=THREAD_COUNT)
        options.sift.max_num_features = _MAX_FEATURE_COUNT
        options.sift.peak_threshold = 0.004
        is_large = (
            np.median([max(sfm_image.working_size) for sfm_image in self._sfm_images])
            > _MAX_UPSAMPLED_IMAGE_SIZE
        )
        options.sift.first_octave = 0 if is_large else -1
        names = [sfm_image.working_path.name for sfm_image in self._sfm_images]
        extract = partial(
            pycolmap.extract_features,
            self._database_path,
            self._image_directory,
            extraction_options=options,
            cancellation_token=self._cancellation_token,
        )
        for start in range(0, len(names), step := 6 * THREAD_COUNT):
            batch = partial(extract, names[start : start + step])
            self._run_cancellable(FEATURE_EXTRACTION_STAGE, batch, start / len(names))
        with pycolmap.Database.open(self._database_path) as database:
            ids = {image.name: image.image_id for image in database.read_all_images()}
            self._similarity_matrix = pair_selection.compute_vlad_similarity(
                lambda i: np.array(database.read_descriptors(ids[names[i]]).data, np.float32),
                len(names),
            )

    def match_images(
        self, image_indices: list[int], retrieval_count: int, sequential_overlap: int
    ) -> bool:
        """Match these images and verify the pairs by RANSAC. Return whether any pair was new."""
        new_pairs = sorted(
            pair_selection.select_image_pairs(
                self._similarity_matrix, image_indices, retrieval_count, sequential_overlap
            )
            - self._matched_pairs
        )
        self._matched_pairs.update(new_pairs)
        pair_list_path = self._work_directory / "pairs.txt"
        options = pycolmap.ImportedPairingOptions(match_list_path=pair_list_path)
        verification = pycolmap.TwoViewGeometryOptions()
        verification.ransac.random_seed = 0
        for start in range(0, len(new_pairs), step := 100 * THREAD_COUNT):
            lines = (
                " ".join(self._sfm_images[i].working_path.name for i in p)
                for p in new_pairs[start : start + step]
            )
            pair_list_path.write_text("\n".join(lines))
            self._run_cancellable(
                "Matching images",
                lambda: pycolmap.match_image_pairs(
                    self._database_path,
                    pairing_options=options,
                    verification_options=verification,
                    cancellation_token=self._cancellation_token,
                ),
                start / len(new_pairs),
            )
        return bool(new_pairs)

    def is_pure_rotation(self) -> bool:
        """Return whether rotation alone explains nearly every pair, so depth is unobservable."""
        with pycolmap.Database.open(self._database_path) as database:

            def read_normalized_keypoints(image_id: int, feature_indices: np.ndarray) -> np.ndarray:
                camera = database.read_camera(database.read_image(image_id).camera_id)
                size = np.array([camera.width, camera.height])
                keypoints: np.ndarray = database.read_keypoints(image_id)[feature_indices, :2]
                return np.asarray((keypoints - size / 2) / size.max())

            matched = [
                pycolmap.pair_id_to_image_pair(pair)
                for pair, count in zip(*database.read_two_view_geometry_num_inliers(), strict=True)
                if count >= 30
            ]
            residuals = []
            for pair in matched[:: len(matched) // 100 + 1]:
                inliers = database.read_two_view_geometry(*pair).inlier_matches
                residuals.append(
                    pair_selection.compute_pure_rotation_residual(
                        *map(read_normalized_keypoints, pair, inliers.T)
                    )
                )
        return bool(residuals) and bool(np.percentile(residuals, 95) < _PURE_ROTATION_THRESHOLD)

    def _reconstruct_largest_model(
        self, stage: str, run_mapping: Callable[[], dict[int, Any]]
    ) -> Any:
        models = self._run_cancellable(stage, run_mapping, None).values()
        return max(models, key=lambda model: model.num_reg_images(), default=None)

    def run_global_mapping(self) -> Any:
        """Return the largest model that global mapping finds, or None."""
        options = pycolmap.GlobalPipelineOptions(random_seed=0)
        options.mapper.track_required_tracks_per_view = 400
        options.mapper.ba_num_iterations = 2

        def run_mapping() -> dict[int, Any]:
            # View graph calibration modifies the matches, so it runs on a copy.
            database = shutil.copyfile(self._database_path, self._work_directory / "calibrated.db")
            pycolmap.calibrate_view_graph(database)
            return pycolmap.global_mapping(
                database, self._image_directory, self._work_directory / "global", options
            )

        return self._reconstruct_largest_model("Placing cameras", run_mapping)

    def run_incremental_mapping(self) -> Any:
        """Like `run_global_mapping`, but slower, and more robust when matches are few."""
        options = pycolmap.IncrementalPipelineOptions(
            random_seed=0, max_num_models=3, ba_global_frames_ratio=1.4, ba_global_points_ratio=1.4
        )
        paths = self._database_path, self._image_directory, self._work_directory / "incremental"
        return self._reconstruct_largest_model(
            "Placing cameras one by one",
            lambda: pycolmap.incremental_mapping(
                *paths, options, cancellation_token=self._cancellation_token
            ),
        )

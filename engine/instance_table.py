"""The scene's splat instances as arrays, and their packed form for the GPU."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..splatsmith.core.errors import SplatsmithError
from .render_views import RenderView
from .shaders import DENORMAL_BIAS
from .splat_pool import GpuSplatCloud, SplatPool

MAX_RENDERED_SPLATS = 200_000_000
MAX_INSTANCES = 500_000


@dataclass(frozen=True, eq=False)
class SplatInstance:
    cloud: GpuSplatCloud
    matrix: np.ndarray  # (4, 4), object to world
    appearance: tuple[float, ...]  # Tint (3), opacity, size and degree.
    is_holdout: bool
    owner_uid: int  # The session UID of the object that picking selects.


class InstanceTable:
    """Instances grouped by cloud. Splat indices run consecutively through them in that order."""

    def __init__(self, instances: Sequence[SplatInstance]) -> None:
        grouped: dict[GpuSplatCloud, list[SplatInstance]] = {}
        for instance in instances:
            grouped.setdefault(instance.cloud, []).append(instance)
        self.cloud_groups = [(cloud, len(members)) for cloud, members in grouped.items()]
        self.splat_count = sum(
            cloud.splat_count * instance_count for cloud, instance_count in self.cloud_groups
        )
        if self.splat_count > MAX_RENDERED_SPLATS or len(instances) > MAX_INSTANCES:
            raise SplatsmithError(
                f"The scene shows {self.splat_count:,} splats in {len(instances):,} instances, and "
                f"the limit is {MAX_RENDERED_SPLATS:,} splats in {MAX_INSTANCES:,} instances. "
                "Hide or prune splat objects."
            )
        ordered = [instance for members in grouped.values() for instance in members]
        self.matrices = np.array([instance.matrix for instance in ordered]).reshape(-1, 4, 4)
        self.instances = ordered
        self.owner_uids = {instance.owner_uid for instance in ordered}
        self.has_holdout = any(instance.is_holdout for instance in ordered)
        self._appearances = np.array(
            [
                (*instance.appearance, instance.cloud.antialiased, instance.is_holdout)
                for instance in ordered
            ],
            np.float32,
        ).reshape(-1, 8)
        self._appearances[:, 5] = np.minimum(
            self._appearances[:, 5], [instance.cloud.degree for instance in ordered]
        )
        # SH coefficients rotate by the orthogonal polar factor only, so export can bake them
        # exactly.
        left, _, right = np.linalg.svd(self.matrices[:, :3, :3])
        self._sh_rotations = left @ right

    def pack_texels(self, view: RenderView, pool: SplatPool, splat_stride: int) -> np.ndarray:
        """Return nine texels per instance (I, 9, 4), for drawing one splat in `splat_stride`.

        0-2: object to view space. 3-5: view to SH space. 6: tint and opacity. 7: size, SH degree,
        antialiased and holdout. 8: first splat index, texel offset and texel stride.
        """
        table = np.zeros((len(self.matrices), 9, 4), np.float32)
        table[:, :3] = view.world_to_view[:3] @ self.matrices
        table[:, 3:6, :3] = self._sh_rotations.transpose(0, 2, 1) @ view.world_to_view[:3, :3].T
        table[:, 6:8] = self._appearances.reshape(-1, 2, 4)
        table[:, 7, 0] *= splat_stride ** (1 / 3)  # Enlarge subsampled splats to preserve coverage.
        cloud_addresses = [
            (
                -(-cloud.splat_count // splat_stride),
                pool.texel_offsets[cloud],
                cloud.texels_per_splat * min(splat_stride, cloud.splat_count),
            )
            for cloud, _ in self.cloud_groups
        ]
        addresses = np.repeat(
            cloud_addresses, [instance_count for _, instance_count in self.cloud_groups], axis=0
        )
        addresses[:, 0] = np.cumsum(addresses[:, 0]) - addresses[:, 0]
        table.view(np.int32)[:, 8, :3] = addresses + DENORMAL_BIAS
        return table

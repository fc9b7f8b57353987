"""A set of splats as NumPy arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from . import parallel
from .errors import SplatsmithError
from .harmonics import count_coefficients


def is_planar(sh: np.ndarray) -> bool:
    """Return whether `sh` (N, K, 3) is coefficient-major in memory instead of splat-major."""
    return sh[:, 0].flags.c_contiguous


@dataclass(frozen=True, eq=False)
class Gaussians:
    """N splats, all float32."""

    means: np.ndarray  # (N, 3)
    quats: np.ndarray  # (N, 4), w x y z; need not have unit length
    scales: np.ndarray  # (N, 3), linear standard deviations
    opacities: np.ndarray  # (N,), 0 to 1
    sh: np.ndarray  # (N, K, 3), K = 1, 4, 9 or 16
    antialiased: bool = False

    @classmethod
    def assemble_from_chunks(
        cls,
        create_chunk: Callable[[slice], "Gaussians"],
        splat_count: int,
        sh_degree: int,
        antialiased: bool,
    ) -> "Gaussians":
        """Return `splat_count` splats, calling `create_chunk` for slices of rows in parallel."""
        shapes = ((3,), (4,), (3,), (), (count_coefficients(sh_degree), 3))
        means, quats, scales, opacities, sh = (
            np.empty((splat_count, *shape), np.float32) for shape in shapes
        )
        result = cls(means, quats, scales, opacities, sh, antialiased)

        def fill_chunk(rows: slice) -> None:
            for array, values in zip(result.arrays, create_chunk(rows).arrays, strict=True):
                array[rows] = values

        parallel.map_row_chunks(fill_chunk, splat_count)
        return result

    @classmethod
    def concatenate_sets(cls, splat_sets: Sequence["Gaussians"]) -> "Gaussians":
        """Concatenate `splat_sets`, padding each to the highest SH degree among them."""
        if len({splats.antialiased for splats in splat_sets}) > 1:
            raise SplatsmithError(
                "Antialiased splats cannot be merged with others, because one set would render "
                "differently. Keep them separate, or give them all the same Antialiased setting."
            )
        if len(splat_sets) == 1:
            return splat_sets[0]
        degree = max(splats.sh_degree for splats in splat_sets)
        arrays = zip(
            *(splats.convert_to_sh_degree(degree).arrays for splats in splat_sets), strict=True
        )
        means, quats, scales, opacities, sh = map(np.concatenate, arrays)
        return cls(means, quats, scales, opacities, sh, splat_sets[0].antialiased)

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.means, self.quats, self.scales, self.opacities, self.sh

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, rows: np.ndarray | slice) -> "Gaussians":
        if not isinstance(rows, slice) and np.asarray(rows).dtype == bool:
            rows = np.flatnonzero(rows)
        means, quats, scales, opacities, sh = (
            # take() gathers rows several times faster than fancy indexing.
            array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)
            for array in self.arrays
        )
        return Gaussians(means, quats, scales, opacities, sh, self.antialiased)

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1

    def convert_to_sh_degree(self, sh_degree: int) -> "Gaussians":
        """Return the splats with `sh` truncated or zero-padded to `sh_degree`."""
        missing_count = count_coefficients(sh_degree) - self.sh.shape[1]
        if missing_count <= 0:
            return replace(self, sh=self.sh[:, : count_coefficients(sh_degree)])
        return replace(self, sh=np.pad(self.sh, ((0, 0), (0, missing_count), (0, 0))))

    def make_contiguous(self) -> "Gaussians":
        """Return the splats in C-contiguous float32 arrays, copying only where necessary."""
        means, quats, scales, opacities, sh = (np.ascontiguousarray(a, "f4") for a in self.arrays)
        return Gaussians(means, quats, scales, opacities, sh, self.antialiased)

    def compute_finite_mask(self) -> np.ndarray:
        """Return which splats (N,) contain neither NaN nor infinity."""
        result = np.ones(len(self), bool)

        def check_chunk(rows: slice) -> None:
            for array in self[rows].arrays:
                finite = np.isfinite(array)
                if not finite.all():
                    result[rows] &= finite.reshape(len(finite), -1).all(axis=1)

        parallel.map_row_chunks(check_chunk, len(self))
        return result

    def drop_non_finite(self) -> "Gaussians":
        """Return only the splats without NaN or infinity; the others cannot be rendered."""
        is_finite = self.compute_finite_mask()
        return self if is_finite.all() else self[is_finite]

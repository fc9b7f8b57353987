"""Codebooks: scalar quantisation to 256 levels, and vector quantisation (k-means) for SH."""

import numpy as np

from ..core import parallel

CODEBOOK_DECIMAL_COUNT = 5  # The precision of a serialised scalar codebook.
_HISTOGRAM_BIN_COUNT = 1 << 14
_SMOOTHING_BIN_COUNT = 64  # The number of bins that share one density estimate.
_BATCH_ELEMENT_COUNT = 1 << 17
_ENTRIES_PER_COARSE_CLUSTER = 256
# Up to this many multiplications, BLAS runs on the calling thread without synchronisation.
_MAX_SINGLE_THREAD_MULTIPLIES = 250_000
_COARSE_ITERATION_COUNT, _FINE_ITERATION_COUNT = 4, 3


def find_existing_codebook(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the result of `quantize_scalars` without loss, if `values` (N, C) have at most 256
    distinct values at `CODEBOOK_DECIMAL_COUNT` decimals. Otherwise return None.

    Rounding absorbs the float32 error of decoding, such as that of log(exp(x)).
    """

    def round_rows(rows: slice) -> np.ndarray:
        rounded: np.ndarray = values[rows].astype(float).round(CODEBOOK_DECIMAL_COUNT)
        return rounded

    levels = np.unique(round_rows(slice(None, None, len(values) // 1024 + 1)))
    if len(levels) > 256:  # Unquantised values are rejected at the cost of this sample.
        return None
    chunk_row_count = _BATCH_ELEMENT_COUNT // values.shape[1]
    for chunk_levels in parallel.iter_row_chunks(
        lambda rows: np.unique(round_rows(rows))[:257], len(values), chunk_row_count
    ):
        levels = np.union1d(levels, chunk_levels)[:257]
    if len(levels) > 256:
        return None
    codes = np.empty(values.shape, np.uint8)

    def encode_chunk(rows: slice) -> None:
        codes[rows] = levels.searchsorted(round_rows(rows))

    parallel.map_row_chunks(encode_chunk, len(values), chunk_row_count)
    return np.pad(levels, (0, 256 - len(levels)), "edge"), codes


def quantize_scalars(
    values: np.ndarray, weights: np.ndarray, min_step: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return an ascending codebook (256,) and the uint8 index (N, C) of each of `values` (N, C).

    Levels are densest where `weights` (N, C or 1) concentrate, but at least `min_step` apart:
    smaller steps would cost bits without a visible effect.
    """
    low, high = values.min(), values.max()
    bin_width = max(float(high) - float(low), 1e-6) / (_HISTOGRAM_BIN_COUNT - 1)
    bins = np.empty(values.shape, np.uint16)

    def compute_chunk_histogram(rows: slice) -> np.ndarray:
        bins[rows] = (values[rows] - low) * np.float32(1 / bin_width) + np.float32(0.5)
        element_weights = np.broadcast_to(weights[rows], bins[rows].shape)
        return np.bincount(bins[rows].ravel(), element_weights.ravel(), _HISTOGRAM_BIN_COUNT)

    mass = sum(
        parallel.iter_row_chunks(
            compute_chunk_histogram, len(values), _BATCH_ELEMENT_COUNT // values.shape[1]
        ),
        np.zeros(_HISTOGRAM_BIN_COUNT),
    )
    if np.count_nonzero(mass) <= 256 and not min_step:  # One level for each occupied bin.
        cells = np.maximum(np.cumsum(mass > 0) - 1, 0)
    else:
        # The squared error is least at a level density proportional to the mass's cube root.
        density = np.cbrt(mass.reshape(-1, _SMOOTHING_BIN_COUNT).sum(axis=1)).repeat(
            _SMOOTHING_BIN_COUNT
        )
        density += density.mean() / 16  # Prevents a cell from spanning a wide empty range.
        density = np.minimum(
            density * (255.99 / density.sum()), bin_width / max(min_step, bin_width)
        )
        cells = np.cumsum(density).astype(int)
    cell_mass = np.bincount(cells, mass, 256)
    cell_centroids = np.bincount(cells, mass * np.arange(_HISTOGRAM_BIN_COUNT), 256) / np.maximum(
        cell_mass, 1e-300
    )
    return low + np.maximum.accumulate(cell_centroids) * bin_width, cells.astype(np.uint8).take(
        bins
    )


def quantize_vectors(
    vectors: np.ndarray, weights: np.ndarray, max_entry_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a codebook (E ≤ max_entry_count, D) for float32 `vectors` (N, D), and labels (N,).

    `weights` (N,) scale the squared errors. Entries are ordered by first use, so that adjacent rows
    have similar labels.
    """
    # Deduplicate by hash: instances, and splats decoded from a palette, have identical rows.
    # Integer sums are associative, so a row's hash does not depend on its index.
    multipliers = np.random.default_rng(0).integers(2**64, size=vectors.shape[1], dtype=np.uint64)
    hashes = np.einsum("ij,j->i", vectors.view(np.uint32), multipliers | 1)
    first_indices, labels = _index_by_first_occurrence(hashes)
    entries = vectors.take(first_indices, axis=0)
    if len(entries) > max_entry_count:
        entry_weights = np.bincount(labels, weights).astype(np.float32)
        entries, cluster_labels = _run_hierarchical_kmeans(entries, entry_weights, max_entry_count)
        first_indices, ordered_labels = _index_by_first_occurrence(cluster_labels)
        entries, labels = entries[cluster_labels[first_indices]], ordered_labels[labels]
    return entries, labels


def _index_by_first_occurrence(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending first indices of the distinct `keys` (N,), and each key's rank (N,)
    among them.
    """
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(first), first.argsort().argsort()[inverse]


def _run_hierarchical_kmeans(
    vectors: np.ndarray, weights: np.ndarray, cluster_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run two-level weighted k-means, whose cost grows with the square root of `cluster_count`.

    The vectors (N, D) are clustered coarsely, then each coarse cluster receives a share of the
    centroids that grows with its error. Returns centroids (E, D) and labels (N,).
    """
    rng = np.random.default_rng(0)
    sample = slice(None, None, len(vectors) // (_BATCH_ELEMENT_COUNT // 4) + 1)
    seeds = rng.choice(
        vectors[sample], max(cluster_count // _ENTRIES_PER_COARSE_CLUSTER, 1), replace=False
    )
    coarse_centroids = _run_lloyd_iterations(
        vectors[sample], weights[sample], seeds, _COARSE_ITERATION_COUNT
    )[0]
    coarse_labels, errors = np.empty(len(vectors), np.uint16), np.empty(len(vectors), np.float32)

    def assign_chunk(row_slice: slice) -> None:
        coarse_labels[row_slice] = _find_nearest_centroids(vectors[row_slice], coarse_centroids)
        residuals = vectors[row_slice] - coarse_centroids[coarse_labels[row_slice]]
        errors[row_slice] = np.einsum("ij,ij->i", residuals, residuals) * weights[row_slice]

    parallel.map_row_chunks(assign_chunk, len(vectors))
    # Sample the seeds with weights that grow with the error, as in k-means++.
    sampling_keys = errors**2 / rng.standard_exponential(len(vectors), np.float32).clip(1e-9)
    is_seed = np.zeros(len(vectors), bool)
    seed_count = cluster_count - len(coarse_centroids)
    is_seed[(-sampling_keys).argpartition(seed_count)[:seed_count]] = True
    clusters = np.split(coarse_labels.argsort(kind="stable"), np.bincount(coarse_labels).cumsum())
    clusters = [members for members in clusters if len(members)]

    def refine_cluster(member_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        member_vectors = vectors.take(member_indices, axis=0)
        initial_centroids = np.vstack(
            [
                coarse_centroids[coarse_labels[member_indices[0]]],
                member_vectors[is_seed[member_indices]],
            ]
        )
        return _run_lloyd_iterations(
            member_vectors, weights[member_indices], initial_centroids, _FINE_ITERATION_COUNT
        )

    entries, labels, entry_count = [], np.empty(len(vectors), np.int64), 0
    for members, (centroids, member_labels) in zip(
        clusters, parallel.map_in_threads(refine_cluster, clusters), strict=True
    ):
        labels[members] = entry_count + member_labels
        entries.append(centroids)
        entry_count += len(centroids)
    return np.concatenate(entries), labels


def _find_nearest_centroids(vectors: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return the index (N,) of the nearest of `centroids` (E, D) for each of `vectors` (N, D)."""
    vector_count, dimension = vectors.shape
    # argmin |v - c|² = argmax (v·c - |c|²/2); an extra dimension adds the second term.
    augmented_centroids = np.vstack(
        [centroids.T, np.einsum("ij,ij->i", centroids, centroids) / -2]
    ).copy()
    batch_size = int(np.clip(_MAX_SINGLE_THREAD_MULTIPLIES // augmented_centroids.size, 4, 64))
    padded = np.ones((vector_count + -vector_count % batch_size, dimension + 1), np.float32)
    padded[:vector_count, :dimension] = vectors
    batches = padded.reshape(-1, batch_size, dimension + 1)
    step = max(_BATCH_ELEMENT_COUNT // (batch_size * len(centroids)), 1)
    batch_groups = (batches[start : start + step] for start in range(0, len(batches), step))
    return np.concatenate(
        [(batch_group @ augmented_centroids).argmax(axis=2).ravel() for batch_group in batch_groups]
    )[:vector_count]


def _run_lloyd_iterations(
    vectors: np.ndarray, weights: np.ndarray, centroids: np.ndarray, iteration_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run Lloyd's algorithm. Returns the non-empty centroids (E, D) and the labels (N,)."""
    weighted_columns = np.ascontiguousarray((vectors * weights[:, None]).T, float)
    for _ in range(iteration_count):
        labels = _find_nearest_centroids(vectors, centroids)
        cluster_weights = np.bincount(labels, weights)
        is_nonempty = cluster_weights > 0
        sums = np.column_stack([np.bincount(labels, column) for column in weighted_columns])
        centroids = (sums[is_nonempty] / cluster_weights[is_nonempty, None]).astype(np.float32)
    return centroids, (np.cumsum(is_nonempty) - 1)[labels]

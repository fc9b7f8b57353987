"""Selects image pairs for matching, without exhaustive matching or a pretrained vocabulary.

Each image is described by a VLAD vector (Jégou et al., 2010), over visual words that k-means learns
from the images themselves.
"""

from collections.abc import Callable

import numpy as np

_VISUAL_WORD_COUNT = 64
_DESCRIPTOR_SAMPLE_COUNT = 30_000


def _assign_visual_words(descriptors: np.ndarray, visual_words: np.ndarray) -> np.ndarray:
    """Return the one-hot assignment (words, descriptors) of descriptors to their nearest words."""
    nearest_words = (descriptors @ visual_words.T - (visual_words**2).sum(axis=1) / 2).argmax(
        axis=1
    )
    one_hot: np.ndarray = (nearest_words == np.arange(len(visual_words))[:, None]).astype(
        np.float32
    )
    return one_hot


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    unit_vectors: np.ndarray = vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
    return unit_vectors


def compute_vlad_similarity(
    get_descriptors: Callable[[int], np.ndarray], image_count: int
) -> np.ndarray:
    """Return the cosine similarity (image_count, image_count) of the images' VLAD vectors.

    `get_descriptors(image_index)` returns SIFT descriptors (N, 128) float32.
    """
    rng = np.random.default_rng(0)
    samples_per_image = _DESCRIPTOR_SAMPLE_COUNT // image_count + 1
    samples = np.concatenate(
        [
            rng.permutation(get_descriptors(image_index))[:samples_per_image]
            for image_index in range(image_count)
        ]
    )
    if len(samples) < _VISUAL_WORD_COUNT:
        return np.zeros((image_count, image_count))
    visual_words = rng.permutation(samples)[:_VISUAL_WORD_COUNT]
    for _ in range(8):
        assignments = _assign_visual_words(samples, visual_words)
        visual_words = (assignments @ samples + visual_words) / (
            assignments.sum(axis=1, keepdims=True) + 1
        )
    vlad_vectors = np.empty((image_count, visual_words.size), np.float32)
    for index in range(image_count):
        assignments = _assign_visual_words(descriptors := get_descriptors(index), visual_words)
        vlad_vectors[index] = _normalize_vectors(
            assignments @ descriptors - assignments.sum(axis=1)[:, None] * visual_words
        ).ravel()
    vlad_vectors = _normalize_vectors(vlad_vectors - vlad_vectors.mean(axis=0))
    return vlad_vectors @ vlad_vectors.T


def select_image_pairs(
    similarity_matrix: np.ndarray,
    image_indices: list[int],
    retrieval_count: int,
    sequential_overlap: int,
) -> set[tuple[int, int]]:
    """Return the pairs (lower index, higher index) to match.

    Each of `image_indices` is paired with its `retrieval_count` most similar images, and with the
    `sequential_overlap` images before and after it.
    """
    pairs = set()
    for first in image_indices:
        adjacent_indices = range(
            max(first - sequential_overlap, 0),
            min(first + sequential_overlap + 1, len(similarity_matrix)),
        )
        for second in (
            *np.argsort(-similarity_matrix[first])[: retrieval_count + 1].tolist(),
            *adjacent_indices,
        ):
            if first != second:
                pairs.add((min(first, second), max(first, second)))
    return pairs


def compute_pure_rotation_residual(
    first_keypoints: np.ndarray, second_keypoints: np.ndarray
) -> float:
    """Return the median residual of the pure camera rotation that best explains the matches.

    Keypoints (N, 2) are relative to the image centre, in units of the longer image side, as is the
    result. The rotation is fitted by orthogonal Procrustes for each of 80 focal lengths.
    """
    focal_lengths = np.geomspace(0.3, 8, 80)[:, None, None]
    stride = len(first_keypoints) // 100 + 1
    first_rays, second_rays = (
        _normalize_vectors(np.insert(keypoints[::stride] / focal_lengths, 2, 1, axis=-1))
        for keypoints in (first_keypoints, second_keypoints)
    )
    u, _, vt = np.linalg.svd(first_rays.transpose(0, 2, 1) @ second_rays)
    return float(
        np.median(
            np.linalg.norm(first_rays @ u @ vt - second_rays, axis=-1) * focal_lengths[..., 0],
            axis=1,
        ).min()
    )

"""MediaPipe's warps, with which a model looks closer at part of a face. Matrices are 4 by 4."""

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.kernels.checks import require_positive, require_rank, require_shape
from interp.kernels.images.sampling_grid import bilinear_at
from interp.kernels.movement.base import require_within
from interp.kernels.select_tf.attributes import Ints
from interp.kernels.select_tf.declaring import Floats, Outcome, custom_operator


def _rotation(angle: float) -> Array:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _mapped(matrix: Array, points: Array) -> Array:
    """Points whose last axis is (x, y)."""
    return np.asarray(points @ matrix[0, :2, :2].T + matrix[0, :2, 3])


@custom_operator("Landmarks2TransformMatrix")
def crop_matrix(
    landmarks: Floats,
    *,
    subset_idxs: Ints,
    left_rotation_idx: int,
    right_rotation_idx: int,
    target_rotation_radians: float = 0.0,
    output_height: int,
    output_width: int,
    scale_x: float,
    scale_y: float,
) -> Outcome:
    """Maps a crop onto the tilted box around some landmarks, in which two others lie level."""
    require_positive(output_height=output_height, output_width=output_width)
    chosen = np.array([left_rotation_idx, right_rotation_idx, *subset_idxs])
    require_within("a landmark's index", chosen, landmarks.size // 3)

    def compute() -> Array:
        left, right, *subset = landmarks.reshape(-1, 3)[chosen, :2].astype(np.float64)
        turn = target_rotation_radians - np.arctan2(*(right - left)[::-1])
        level = np.array(subset) @ _rotation(turn).T
        low, high = level.min(axis=0), level.max(axis=0)
        crop = np.array([output_width, output_height])
        matrix = np.eye(4)
        matrix[:2, :2] = _rotation(-turn) * ((scale_x, scale_y) * (high - low) / crop)
        matrix[:2, 3] = _rotation(-turn) @ (low + high) / 2 - matrix[:2, :2] @ crop / 2
        return matrix[None]

    return Outcome((1, 4, 4), compute)


@custom_operator("TransformLandmarks")
def transform_landmarks(landmarks: Floats, matrix: Floats) -> Outcome:
    require_shape("matrix", matrix, 1, 4, 4)
    if landmarks.shape[-1:] not in ((2,), (3,)):
        raise InputError(f"landmarks have shape {list(landmarks.shape)}, which must end in 2 or 3")
    flat, depth = landmarks[..., :2], landmarks[..., 2:]
    return Outcome(landmarks.shape, lambda: np.concatenate([_mapped(matrix, flat), depth], -1))


@custom_operator("TransformTensorBilinear")
def transform_image(
    image: Floats, matrix: Floats, *, output_height: int, output_width: int
) -> Outcome:
    """Each output pixel's centre is mapped onto the image. Off the image it is zero."""
    require_rank("image", image, 4)
    require_shape("image", image, 1, *image.shape[1:])
    require_shape("matrix", matrix, 1, 4, 4)
    require_positive(output_height=output_height, output_width=output_width)

    def compute() -> Array:
        grid = np.indices((output_height, output_width), np.float32)[::-1].transpose(1, 2, 0)
        x, y = (_mapped(matrix, grid + 0.5) - 0.5).transpose(2, 0, 1)
        inside = (x >= 0) & (x <= image.shape[2] - 1) & (y >= 0) & (y <= image.shape[1] - 1)
        return np.where(inside[..., None], bilinear_at(image, np.array(0), y, x), 0)[None]

    size = output_height * output_width * (image.shape[3] + 2)
    return Outcome((1, output_height, output_width, image.shape[3]), compute, 600 * size, 48 * size)

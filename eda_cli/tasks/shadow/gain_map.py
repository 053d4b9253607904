"""Bringing a small gain map back to a photo's full resolution."""

import math

import cv2
import numpy as np

from eda_cli.tasks.shadow.network import BLACK_LEVEL

EDGE_PIXELS = 2_000_000
"""Edges are followed at up to this size. Finer detail is texture, which must not get into the gain."""
STRIP_PIXELS = 200_000
NEAR, WIDE = np.ones((3, 3), np.uint8), np.ones((9, 9), np.uint8)


def resized(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """As (row, column, channel): averaged along an axis that shrinks, and interpolated along one that grows."""
    rows, columns = shape[:2]
    shrunk = (min(columns, image.shape[1]), min(rows, image.shape[0]))
    if shrunk != image.shape[1::-1]:
        image = cv2.resize(image, shrunk, interpolation=cv2.INTER_AREA)
    if shrunk != (columns, rows):
        image = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_LINEAR)
    return image.reshape(rows, columns, -1)


def in_logs(small: np.ndarray) -> np.ndarray:
    """Values from 0 to 1, in the space where a log gain is added."""
    return np.log(small + np.float32(BLACK_LEVEL))


def follow_edges(log_gain: np.ndarray, small: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """A larger gain map, whose sharp edges lie where the photo's do.

    Near an edge the gain is a linear function of log brightness, as in a guided filter. That function turns the
    brightness detail that the small copy lacks into gain detail. Staying between the neighbouring gains rules out
    a halo, and soft penumbras are only interpolated, so they keep their texture.
    """
    scale = min(math.sqrt(EDGE_PIXELS / (pixels.shape[0] * pixels.shape[1])), 1)
    shape = max(round(pixels.shape[0] * scale), 1), max(round(pixels.shape[1] * scale), 1)
    zoom = math.sqrt(shape[0] * shape[1] / log_gain[..., 0].size)
    if zoom <= 1:
        return resized(log_gain, shape)
    coarse = _log_brightness(small)
    fine = _log_brightness(resized(pixels, shape).astype(np.float32) / np.iinfo(pixels.dtype).max)
    detail = cv2.GaussianBlur(fine, (0, 0), zoom / 8)[..., None] - resized(coarse, shape)
    gain = resized(log_gain, shape) + resized(_edge_slope(log_gain, coarse), shape) * detail
    return gain.clip(resized(cv2.erode(log_gain, NEAR), shape), resized(cv2.dilate(log_gain, NEAR), shape), out=gain)


def apply_gain(pixels: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """In strips, so that no float copy of the whole photo is ever made."""
    rows, columns, channels = pixels.shape
    white = np.iinfo(pixels.dtype).max
    x_step, y_step = gain.shape[1] / columns, gain.shape[0] / rows
    result, height = pixels.copy(), max(STRIP_PIXELS // columns, 1)
    extra = gain - 1
    for top in range(0, rows, height):
        strip = result[top : top + height]
        if not extra[max(int(top * y_step) - 1, 0) : int((top + height) * y_step) + 2].any():
            continue
        to_gain = np.array([[x_step, 0, x_step / 2 - 0.5], [0, y_step, (top + 0.5) * y_step - 0.5]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        lift = cv2.warpAffine(extra, to_gain, (columns, len(strip)), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        lift = lift.reshape(-1, columns, channels) * (strip + np.float32(BLACK_LEVEL * white))
        strip[:] = (lift + strip + 0.5).clip(0, white)
    return result


def _log_brightness(image: np.ndarray) -> np.ndarray:
    return np.log(image @ np.full(image.shape[2], 1 / image.shape[2], np.float32) + np.float32(BLACK_LEVEL))


def _edge_slope(log_gain: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    """The change of gain with log brightness, where the gain steps within a pixel or two."""

    def mean(image: np.ndarray) -> np.ndarray:
        return cv2.blur(image, NEAR.shape).reshape(*brightness.shape, -1)

    guide = brightness[..., None]
    variance = mean(guide * guide) - mean(guide) ** 2
    slope = (mean(guide * log_gain) - mean(guide) * mean(log_gain)) / (variance + 0.002)
    near, wide = (cv2.morphologyEx(log_gain.mean(2), cv2.MORPH_GRADIENT, kernel) for kernel in (NEAR, WIDE))
    sharpness = cv2.dilate((4 * (near / (wide + 0.05) - 0.55)).clip(0, 1), NEAR)
    return slope.clip(-1.5, 0) * sharpness[..., None]

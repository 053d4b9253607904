"""Bringing a small gain map back to a photo's full resolution."""

import itertools
import math
from dataclasses import dataclass

import cv2
import numpy as np

from eda_cli.tasks.shadow.network import BLACK_LEVEL

TILE = 192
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


def apply_gain(pixels: np.ndarray, small: np.ndarray, log_gain: np.ndarray, strength: float) -> np.ndarray:
    """The photo times the gain of its small copy. In tiles, so that no float copy of the whole photo is ever made.

    At a sharp edge the gain is a linear function of each channel's log, as in a guided filter. That function turns the
    detail that the small copy lacks into detail of the gain. Staying between the neighbouring gains rules out a halo,
    and soft penumbras are only interpolated, so they keep their texture.
    """
    white, zoom = np.iinfo(pixels.dtype).max, math.sqrt(pixels.size / small.size)
    if zoom <= 1:
        log_gain = resized(log_gain, pixels.shape)
    coarse = in_logs(small)
    slope = _edge_slope(log_gain, coarse) if zoom > 1 else np.zeros_like(log_gain)
    lowest, highest = cv2.erode(log_gain, NEAR), cv2.dilate(log_gain, NEAR)
    result = pixels.copy()
    for top, left in itertools.product(*(range(0, side, TILE) for side in pixels.shape[:2])):
        tile = _Tile(pixels.shape, top, left)
        if not tile.under(log_gain).any():
            continue
        gain, part = tile.enlarged(log_gain), result[top : top + TILE, left : left + TILE]
        if tile.under(slope).any():
            fine = in_logs(tile.without_grain(pixels, zoom) * np.float32(1 / white))
            gain += tile.enlarged(slope) * (fine - tile.enlarged(coarse))
            gain = np.minimum(np.maximum(gain, tile.enlarged(lowest)), tile.enlarged(highest))
        lift = (np.exp(np.float32(strength) * gain) - 1) * (part + np.float32(BLACK_LEVEL * white))
        part[:] = (lift + part + 0.5).clip(0, white)
    return result


@dataclass(frozen=True)
class _Tile:
    """A square of a photo of this shape. Small maps cover the whole photo."""

    shape: tuple[int, ...]
    top: int
    left: int

    def under(self, small: np.ndarray) -> np.ndarray:
        y, x = small.shape[0] / self.shape[0], small.shape[1] / self.shape[1]
        rows = slice(max(int(self.top * y) - 1, 0), int((self.top + TILE) * y) + 2)
        return small[rows, max(int(self.left * x) - 1, 0) : int((self.left + TILE) * x) + 2]

    def enlarged(self, small: np.ndarray) -> np.ndarray:
        y, x = small.shape[0] / self.shape[0], small.shape[1] / self.shape[1]
        rows, columns = min(TILE, self.shape[0] - self.top), min(TILE, self.shape[1] - self.left)
        to_small = np.array([[x, 0, (self.left + 0.5) * x - 0.5], [0, y, (self.top + 0.5) * y - 0.5]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        large = cv2.warpAffine(small, to_small, (columns, rows), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return large.reshape(rows, columns, -1)

    def without_grain(self, pixels: np.ndarray, zoom: float) -> np.ndarray:
        """A median keeps the finest texture out of the gain, and an edge as sharp as it is."""
        margin = min(int(zoom / 2), 2)
        above, before = min(margin, self.top), min(margin, self.left)
        padded = pixels[self.top - above : self.top + TILE + margin, self.left - before : self.left + TILE + margin]
        smooth = cv2.medianBlur(padded, 2 * margin + 1).reshape(padded.shape)
        return smooth[above : above + TILE, before : before + TILE]


def _edge_slope(log_gain: np.ndarray, log_photo: np.ndarray) -> np.ndarray:
    """The change of gain with the photo's log, where the gain steps within a pixel or two."""

    def mean(image: np.ndarray) -> np.ndarray:
        return cv2.blur(image, NEAR.shape).reshape(log_photo.shape)

    variance = mean(log_photo * log_photo) - mean(log_photo) ** 2
    slope = (mean(log_photo * log_gain) - mean(log_photo) * mean(log_gain)) / (variance + 0.0005)
    near, wide = (cv2.morphologyEx(log_gain.mean(2), cv2.MORPH_GRADIENT, kernel) for kernel in (NEAR, WIDE))
    sharpness = cv2.dilate((4 * (near / (wide + 0.05) - 0.55)).clip(0, 1), NEAR)
    return slope.clip(-1, 0) * sharpness[..., None]

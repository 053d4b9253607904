"""A shadow's outline in the small copy, and what the photo does across it. Lengths are in that copy's pixels."""

import cv2
import numpy as np

from eda_cli.tasks.shadow.gain_map import resized

NOTICEABLE = 0.5  # of the deepest gain nearby


def outline_of(log_gain: np.ndarray) -> np.ndarray:
    """The boolean (row, column) shadow that a (row, column, channel) gain removes, to the middle of its penumbra."""
    depth = log_gain[..., log_gain.shape[2] // 2]
    deepest = cv2.dilate(resized(depth, (64, 64)), np.ones((7, 7), np.uint8))
    return depth > NOTICEABLE * resized(deepest, depth.shape)[..., 0].clip(min=0.1)


def labelled(region: np.ndarray) -> tuple[int, np.ndarray]:
    """The number of labels, and each pixel's: 0 outside the region, and one for each of its connected parts."""
    count, labels = cv2.connectedComponents(region.astype(np.uint8))
    return count, np.asarray(labels, np.int32)


def parts_under(region: np.ndarray, marker: np.ndarray) -> np.ndarray:
    """The connected parts of a boolean region that the boolean marker touches."""
    count, labels = labelled(region)
    return (np.bincount(labels[marker & region], minlength=count) > 0)[labels]


def entering_parts(region: np.ndarray) -> np.ndarray:
    """The parts that run out of the picture, as the shadow of something outside it mostly does."""
    return parts_under(region, np.pad(np.zeros_like(region[2:, 2:]), 1, constant_values=True))


def distance_to(region: np.ndarray) -> np.ndarray:
    """0 inside a boolean region."""
    return cv2.distanceTransform((~region).astype(np.uint8), cv2.DIST_L2, 5).clip(max=sum(region.shape))


def signed_distance(region: np.ndarray) -> np.ndarray:
    """From the region's edge, positive inside. The picture's frame is no edge."""
    return np.where(region, distance_to(~region) - 0.5, 0.5 - distance_to(region))


def fading(region: np.ndarray, start: float, end: float) -> np.ndarray:
    """1 up to `start` pixels from the region, and 0 from `end` on."""
    return ((end - distance_to(region)) / (end - start)).clip(0, 1)


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur that keeps the shape. A wide one is worked out on a coarser grid."""
    step = int(sigma / 2)
    if step < 2:
        return cv2.GaussianBlur(image, (0, 0), sigma).reshape(image.shape)
    coarse = resized(image, (-(-image.shape[0] // step), -(-image.shape[1] // step)))
    return resized(cv2.GaussianBlur(coarse, (0, 0), sigma / step), image.shape).reshape(image.shape)


def slopes(plane: np.ndarray) -> np.ndarray:
    """The change from pixel to pixel, as (axis, row, column)."""
    return np.stack([cv2.Sobel(plane, -1, *axis, scale=1 / 8) for axis in ((0, 1), (1, 0))])


def local_mean(values: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """The weighted mean of (row, column, channel) values around each pixel, or of them all where none is near."""
    weights = weights.astype(np.float32)[..., None]
    weighted = values * weights
    overall = np.einsum("ijc->c", weighted) / max(float(weights.sum()), 1e-6)
    return (blur(weighted, sigma) + 1e-4 * overall) / (blur(weights, sigma) + 1e-4)


def steps_across(log_photo: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """How much brighter it is just outside an edge than just inside, as (pixel on the edge, channel)."""
    inside, outside = (distance > min(2, distance.max() / 2)) & (distance < 7), (distance < -2) & (distance > -7)
    steps = local_mean(log_photo, outside, 4) - local_mean(log_photo, inside, 4)
    return steps[(distance > 0) & (distance < 1)]

"""Without a mask: which of the dark patches that the network would brighten are surely cast shadows.

A missed shadow is cheap, and an erased lesion is not. Depths are log gains, and lengths are in the small copy's pixels.
"""

import cv2
import numpy as np

from eda_cli.tasks.shadow.estimate import Verdict, verdict_on
from eda_cli.tasks.shadow.gain_map import in_logs
from eda_cli.tasks.shadow.outline import blur, distance_to, labelled, signed_distance, slopes, steps_across

FAINT = 0.04
"""A gain below this is the network's noise."""
DEEP, LEAST_AREA = 0.16, 0.003
"""A patch is this deep in every view, over this share of the picture."""
MOST_SKIN, MOST_SKIN_IF_REACHING_IN = 0.3, 0.65
"""The judge's probability of skin, in a patch or in a fifth of what surrounds it."""
MOST_MARK = 0.15
"""By how much the judge may find a lesion or an object likelier than a shadow."""
MOST_SKIN_IF_ASHEN, MOST_MARK_IF_ASHEN = 0.15, 0.3
"""The judge's probabilities on a smooth surface of hardly any colour, which is what a blue cast makes of skin."""
NEAR_WHITE = 0.6
"""Above this level in all channels, a surface may be fair skin under a wrong white balance."""
SKIN_GRAIN, NOISE = 0.016, 1.5 / 255
"""On a surface that is rougher than skin, a typical pixel differs from its neighbours by this share, and this much."""


def judge_patches(small: np.ndarray, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sure shadows and the doubtful patches, as boolean (row, column). `gains` is (view, row, column, channel)."""
    depths = gains.mean(3)
    depth, least = blur(depths.mean(0), 1), depths.min(0)
    count, patches = labelled(depth > FAINT)
    is_patch = np.bincount(patches[least > DEEP], minlength=count) > LEAST_AREA * depth.size
    is_patch[0] = False
    is_sure, log_photo = np.zeros(count, bool), in_logs(small)
    if not is_patch.any():
        return is_sure[patches], is_patch[patches]
    verdict = verdict_on(small)
    for label in np.flatnonzero(is_patch):
        patch = patches == label
        core = patch & (depth > np.quantile(depth[patch & (least > DEEP)], 0.75) / 2)
        views_agree = least[core].sum() > 0.58 * depth[core].sum()
        is_sure[label] = views_agree and _is_cast(log_photo, core, depth, verdict)
    return is_sure[patches], (is_patch & ~is_sure)[patches]


def _is_cast(log_photo: np.ndarray, core: np.ndarray, depth: np.ndarray, verdict: Verdict) -> bool:
    distance = signed_distance(core)
    around = (distance < -3) & (distance > -24) & (depth < DEEP)
    if not around.any() or max(_frame(core).mean(), core.mean()) > 0.7:  # a backdrop, a vignette, or a close-up
        return False
    steps = steps_across(log_photo, distance)
    step, drops = np.median(steps, 0), steps.mean(1)
    # A shadow dims all that it crosses by one factor. An object's contrast varies with what lies behind it.
    evenness = np.mean(np.abs(drops - step.mean()) < 0.3 * step.mean())
    if evenness < 0.5 or brownness(step) > 0.15:
        return False
    if np.median(depth[core]) < step.mean() / 2:  # the network itself takes most of the darkness for the surface's own
        return False
    # On skin, ink or a blue naevus can look exactly like a shadow, so the surface must be something else.
    skin = max(np.quantile(verdict.skin[around], 0.8), verdict.skin[core].mean())
    reaches_in = touches_frame(core) and core.mean() > 0.1  # as few marks do
    is_crisp, mark = np.median(depth[core]) < 1.2 * step.mean(), verdict.mark[core].mean()
    if skin > (MOST_SKIN_IF_REACHING_IN if reaches_in and is_crisp else MOST_SKIN):
        return False
    if mark - verdict.shadow[core].mean() > MOST_MARK:
        return False
    # The judge is not enough where it has little to go by: without colour, or where skin looks like a painted wall.
    has_grain, (flesh, _, colourless) = is_rough(log_photo, around), skin_colours(log_photo, around)
    is_ashen, is_mole_sized = not has_grain and colourless.mean() > 1 / 2, core.mean() < 0.02
    if is_ashen and (skin > MOST_SKIN_IF_ASHEN or mark > MOST_MARK_IF_ASHEN or is_mole_sized):
        return False
    if is_grey(log_photo):
        return bool(is_crisp and has_grain)
    is_isolated = evenness > 0.95 and not touches_frame(core)  # it meets nothing that could cast it
    if has_grain or not (is_isolated or _is_bare(log_photo, distance_to(depth > FAINT) > 4)):
        return True
    is_pale = np.exp(np.median(log_photo[around], 0)).min() > NEAR_WHITE
    is_flesh = flesh.mean() > 1 / 4
    is_lighter_than_cloth = step.mean() < 0.9
    return bool(is_crisp and is_lighter_than_cloth and reaches_in and not is_pale and not is_flesh)


def _is_bare(log_photo: np.ndarray, where: np.ndarray) -> bool:
    """Whether the chosen pixels show hardly any edge: no object, no joint and no second surface."""
    is_edge = np.hypot(*slopes(blur(log_photo.mean(2), 1))) > 0.03
    return bool(is_edge[where].sum() <= 0.01 * where.sum())


def is_grey(log_photo: np.ndarray) -> bool:
    """Whether the photo has one hue at most."""
    return bool(np.std(log_photo[..., 0] - log_photo[..., -1]) < 0.004)


def touches_frame(region: np.ndarray) -> bool:
    """Whether a boolean region runs out of the picture, as the shadow of something outside it mostly does."""
    return bool(_frame(region).any())


def _frame(plane: np.ndarray) -> np.ndarray:
    return np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])


def brownness(step: np.ndarray) -> float:
    """Given each channel's drop. Melanin and blood absorb blue more than red; a shadow's light is white or blue."""
    return float((step[-1] - step[0]) / max(step.mean(), FAINT))


def may_be_skin(log_photo: np.ndarray, where: np.ndarray) -> bool:
    """Whether a fair part of the chosen pixels is flesh-coloured, or pale and smooth."""
    flesh, pale, colourless = skin_colours(log_photo, where)
    return bool(flesh.mean() > 0.2 or (np.mean(pale | colourless) > 1 / 3 and not is_rough(log_photo, where)))


def skin_colours(log_photo: np.ndarray, where: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each chosen pixel: has it the colour of flesh, of the palest skin, or of skin under a wrong white balance?

    Blood makes skin of every tone redder than it is green. A photo without colour may show any skin.
    """
    colours = blur(log_photo, 1.5)[where]
    red, green, blue = (colours[:, channel] for channel in (0, colours.shape[1] // 2, -1))
    redness, yellowness = red - green, green - blue
    is_grey_photo = np.ptp(colours, axis=1).mean() < 0.004 or is_grey(log_photo)
    is_sallow = (redness > -0.15) & (yellowness > 0.15) & (yellowness < 0.7)
    pale = (redness > 0.03) & (yellowness < 0.2 + 3 * redness) | is_sallow | is_grey_photo
    return pale & (redness > 0.12), pale, (redness > -0.2) & (np.abs(yellowness) < 0.3)


def is_rough(log_photo: np.ndarray, where: np.ndarray) -> bool:
    """Whether most of the chosen pixels have a coarser grain than skin. A few hairs or lines do not count."""
    brightness = log_photo.mean(2)
    grain = np.abs(brightness - cv2.medianBlur(brightness, 5))[where]
    return bool(np.mean(grain > np.maximum(SKIN_GRAIN, NOISE * np.exp(-brightness[where]))) > 0.5)

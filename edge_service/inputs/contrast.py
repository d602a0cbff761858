"""Brings an image of over 8 bits down to 8, by a rule that looks at nothing but the image. docs/images.md states it."""

import numpy as np

from protofed.model.tensors import Array

# How far apart the levels of an 8-bit image lie once it has been saved with more bits.
_STEPS = (1, 257, 256, 64, 16, 4)
_TAIL = 0.02  # of the pixels, at either end, may lie far from the rest
_FEW_PIXELS, _FEW_OF_ALL = 10, 0.005
_CHUNK = 256 * 1024
_NEIGHBOURS = (
    (np.s_[1:], np.s_[:-1]),
    (np.s_[:, 1:], np.s_[:, :-1]),
    (np.s_[1:, 1:], np.s_[:-1, :-1]),
    (np.s_[1:, :-1], np.s_[:-1, 1:]),
)


def to_8_bits(values: Array, span: tuple[float, float] | None = None) -> Array:
    """An image's values as uint8. `span` gives those of black and white; without it, the image's own are used.

    Colours share one curve, so that they keep their balance. A pixel that is not a number is black.
    """
    knots, levels = (span, (0, 255)) if span else _curve(values)
    flat, result = values.reshape(-1), np.empty(values.size, np.uint8)
    for start in range(0, flat.size, _CHUNK):  # interpolation takes 8 bytes a value
        result[start : start + _CHUNK] = np.nan_to_num(np.interp(flat[start : start + _CHUNK], knots, levels)).round()
    return result.reshape(values.shape)


def _curve(values: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Some values in rising order, and the level that each becomes."""
    ordered = values[np.isfinite(values)]
    if not ordered.size:
        raise ValueError("none of its pixels is a number")
    ordered.sort()
    if step := _step_of_8_bits(ordered):
        return (0, 255 * step), (0, 255)
    if ordered[0] == ordered[-1]:
        return (float(ordered[0]),), (128,)
    main = _without_outliers(values, ordered)
    low, high = float(main[0]), float(main[-1])
    lowest = float(_in_patches(values, values < low).min(initial=main[0]))
    highest = float(_in_patches(values, values > high).max(initial=main[-1]))
    if (lowest, highest) == (low, high) and (step := _step_of_8_bits(main)):
        return (0, 255 * step), (0, 255)
    # A patch far from the rest may be the defect, or a dead column. It stands out, and leaves the rest their levels.
    width = high - low
    edges = np.cumsum([0, min(low - lowest, width), width, min(highest - high, width)])
    return (lowest, low, high, highest), tuple(edges * 255 / edges[-1])


def _step_of_8_bits(ordered: Array) -> float | None:
    """The distance between two levels, if these are the values of an 8-bit image."""
    changes = ordered[1:] != ordered[:-1]
    if ordered[0] < 0 or np.count_nonzero(changes) > 255:
        return None
    distinct = np.append(ordered[0], ordered[1:][changes]).astype(float)
    for step in (1 / 255, *_STEPS) if ordered.dtype.kind == "f" else _STEPS:
        levels = distinct / step
        if levels[-1] < 255.5 and np.allclose(levels, levels.round(), rtol=1e-6, atol=0):
            return step
    return None


def _without_outliers(values: Array, ordered: Array) -> Array:
    """The values that lie no further from the bulk than the bulk is wide."""
    # However many pixels have the lowest or the highest value, they may be saturated, or a border without readings.
    inner = ordered[ordered.searchsorted(ordered[0], "right") : ordered.searchsorted(ordered[-1])]
    if not inner.size:
        return ordered
    tail = int(_TAIL * inner.size)
    low, high = float(inner[tail]), float(inner[-1 - tail])
    if low == high:  # a drawing, or a picture without noise
        low = float(ordered[0] if _in_patches(values, values == ordered[0]).size else inner[0])
        high = float(ordered[-1] if _in_patches(values, values == ordered[-1]).size else inner[-1])
    if low == high:
        return ordered
    return ordered[np.count_nonzero(ordered < 2 * low - high) : np.count_nonzero(ordered <= 2 * high - low)]


def _in_patches(values: Array, chosen: Array) -> Array:
    """The chosen values, without hot and dead pixels. Those are few, and touch no other."""
    chosen &= np.isfinite(values)
    if np.count_nonzero(chosen) > max(_FEW_PIXELS, _FEW_OF_ALL * chosen.size):
        return values[chosen]
    touching = np.zeros_like(chosen)
    for one, other in _NEIGHBOURS if chosen.any() else ():
        both = chosen[one] & chosen[other]
        touching[one] |= both
        touching[other] |= both
    return values[touching]

"""Finding the pixels that change from one frame to the next by more than noise and lighting explain.

A change of lighting follows one course in time over much of the picture, however unevenly it falls on the scene. That
holds for an exposure that settles, a lamp that is dimmed and a switch to infrared. Such courses are found as principal
components of the pixels' changes, and are projected out. A mover reaches each pixel at another time, so it remains.
"""

import numpy as np
from numpy.typing import NDArray

Changes = NDArray[np.float32]  # [steps, side, side]: each grey frame minus the one before
Courses = NDArray[np.float32]  # [courses, steps], orthonormal
Mask = NDArray[np.bool_]

_MAX_COURSES = 4
_STEPS_A_COURSE = 3  # With fewer steps for each course, the courses would explain any motion too.
_MIN_LIT_SHARE = 0.25  # The share of the picture that a course must explain
_MIN_SMOOTHNESS = 0.5  # The correlation between how strongly two nearby pixels follow a course
_FAINT = 4.0  # Grey levels. A pixel that changes by less has little say in the courses.
_LIGHTING_ERROR = 1.0  # Highlights clip, so a pixel may be off by this multiple of a step's usual change of lighting.
_NOISE_FACTOR = 8.0  # A pixel changes if it does so by this many times the step's median.
_SAMPLED_PIXELS = 1000  # About so many give a step's statistics.


def lighting_courses(changes: Changes) -> Courses:
    """Return the courses that much of the picture follows."""
    rest = changes.reshape(len(changes), -1)
    courses = []
    for _ in range(min(_MAX_COURSES, len(changes) // _STEPS_A_COURSE)):
        votes = rest / np.sqrt(np.square(rest).sum(0) + _FAINT**2)
        shares, directions = np.linalg.eigh(_product(votes, votes.T) / votes.shape[1])
        course = directions[:, -1:]
        if shares[-1] < _MIN_LIT_SHARE or not _is_smooth(_product(course.T, votes).reshape(changes.shape[1:])):
            break
        rest = rest - course * _product(course.T, rest)
        courses.append(course[:, 0])
    return np.array(courses, np.float32).reshape(-1, len(changes))


def _is_smooth(strengths: NDArray[np.float32]) -> bool:
    """Return whether nearby pixels follow a course alike. In a slow pan, an object's two sides change oppositely."""
    likeness = min((rows[2:] * rows[:-2]).mean() for rows in (strengths, strengths.T))
    return bool(likeness > _MIN_SMOOTHNESS * np.square(strengths).mean())


def unexplained(changes: Changes, courses: Courses) -> Changes:
    """Return by how much each pixel changes at each step, beyond what the lighting's `courses` explain."""
    if not len(courses):
        return np.abs(changes)
    flat = changes.reshape(len(changes), -1)
    lighting = _product(courses.T, _product(courses, flat))
    # The projection spreads a mover's change over other steps, at which its pixel did not change at all.
    rest = np.minimum(np.abs(flat), np.abs(flat - lighting))
    error = _LIGHTING_ERROR * np.quantile(np.abs(_sample(lighting)), 0.75, axis=1, keepdims=True).astype(np.float32)
    beyond: Changes = np.maximum(rest - error, 0).reshape(changes.shape)
    return beyond


def noise_levels(amounts: Changes) -> NDArray[np.float32]:
    """Return the median of the `amounts` of change at each step. It is higher at a codec's key frames."""
    levels: NDArray[np.float32] = np.median(_sample(amounts), axis=1)
    return levels


def above_noise(amounts: Changes, least: float) -> Mask:
    """Return where the `amounts` of change stand out from their step's noise, and exceed `least` grey levels."""
    is_changed: Mask = amounts > np.maximum(least, _NOISE_FACTOR * noise_levels(amounts))[:, None, None]
    return is_changed


def _sample(changes: Changes) -> NDArray[np.float32]:
    flat = changes.reshape(len(changes), -1)
    return flat[:, :: flat.shape[1] // _SAMPLED_PIXELS | 1]  # An odd stride does not keep to a few columns.


def _product(left: NDArray[np.float32], right: NDArray[np.float32]) -> NDArray[np.float32]:
    """Multiply two matrices. `@` would wake OpenBLAS's threads, which then spin on the cores that decode."""
    product: NDArray[np.float32] = np.einsum("ij,jk->ik", left, right)
    return product

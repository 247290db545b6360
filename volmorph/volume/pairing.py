"""The calibration of a result for which several volumes are paired voxel by voxel."""

import math
from collections.abc import Sequence

from volmorph.calibration import CHANNEL, Axis, Calibration
from volmorph.channels import Channels, agreed
from volmorph.units import ratio
from volmorph.warning import warn
from volmorph.windows import Shape

_RELABEL = "to pair their voxels as they are, use volmorph.asvolume(one, like=other)"


def paired(known: Sequence[tuple[Calibration, Shape]], ndim: int, is_strict: bool) -> Calibration | None:
    """Choose the calibration of a result: that of the volume with the most axes, and of those one with a
    scale. A conflict between the volumes is an error if `is_strict`, and else a warning."""
    if not (known := [(each, lengths) for each, lengths in known if len(lengths) <= ndim]):
        return None

    def rank(each: Calibration) -> tuple[int, ...]:
        facts = (sum(map(bool, each.units)), each.has_scale, not _is_unnamed(each))
        return len(each.axes), *(facts if is_strict else [each.has_scale])

    best = max((each for each, _ in known), key=rank)
    for each, lengths in known:
        _require_lined_up(each, lengths, best)
        (_require_alike if is_strict else _warn_if_unlike)(each, lengths, best)
    channels = shared_channels([each for each, _ in known], best)
    return best.widened(ndim).holding(False).with_channels(channels).without_windows()


def shared_channels(calibrations: Sequence[Calibration], result: Calibration) -> Channels:
    """Return what the volumes agree on. A single channel has no say in the several that it is spread over."""

    def place(calibration: Calibration) -> int | None:
        return calibration.names[::-1].index(CHANNEL) if CHANNEL in calibration.names else None

    most = max((len(each.channels) for each in calibrations), default=0)
    described = [each for each in calibrations if len(each.channels) == most]
    if most > 1 and any(place(each) != place(result) for each in described):
        return ()
    return agreed([each.channels for each in described])


def _require_lined_up(own: Calibration, shape: Shape, other: Calibration) -> None:
    """Refuse axes that are in another order. Formats differ in that, and equal lengths would hide it."""
    if set(own.names) <= set(other.names) and len(own.spatial) == len(other.spatial):
        facing = other.names[len(other.names) - len(shape) :]
        if any(a != b and n > 1 for a, b, n in zip(own.names, facing, shape, strict=True)):
            raise ValueError(
                f"the axes ({', '.join(own.names)}) of one volume do not line up with "
                f"({', '.join(other.names)}) of another; transpose one, or add a missing axis "
                "with None, as in x[:, None]"
            )


def _warn_if_unlike(own: Calibration, shape: Shape, best: Calibration) -> None:
    facing = best.names[len(best.names) - len(shape) :]
    is_shifted = any(a != b and n > 1 for a, b, n in zip(own.names, facing, shape, strict=True))
    if is_shifted and set(own.names) < set(best.names) and not _is_unnamed(own) and not _is_unnamed(best):
        warn(
            f"the axes ({', '.join(own.names)}) of one volume face ({', '.join(facing)}) of another, and are "
            "paired so, as in NumPy; reduce with keepdims=True, or add a missing axis with None"
        )
    elif not own.is_spaced_like(best, shape):
        warn(
            f"volumes with the spacings ({best.describe_spacing()}) and ({own.describe_spacing()}) are "
            "paired voxel by voxel, and the result has the former; if one is wrong, open it with spacing="
        )
    if opposed := own.opposed(best, shape):
        warn(
            f"volumes that run different ways along {', '.join(opposed)} are paired voxel by voxel; "
            "if they show one scene, flip one first, as volume[:, ::-1] does along the second axis"
        )


def _require_alike(own: Calibration, shape: Shape, best: Calibration) -> None:
    """Refuse other names, spacings or directions. Origins may differ, so that crops can be paired."""
    facing = [(a, b) for a, b, n in zip(own.axes[::-1], best.axes[::-1], shape[::-1], strict=False) if n > 1]
    renamed = any(a.name != b.name and not any(x.name.startswith("dim_") for x in (a, b)) for a, b in facing)
    if renamed and not _is_unnamed(own) and not _is_unnamed(best):
        raise ValueError(
            f"volumes with the axes ({', '.join(best.names)}) and ({', '.join(own.names)}) cannot be "
            f"combined; transpose one, add a missing axis with None, or {_RELABEL}"
        )
    for a, b in facing:
        if _is_spaced(a, own) and _is_spaced(b, best):
            factor = ratio(a.unit, b.unit) if a.unit and b.unit and a.is_batch == b.is_batch else 1
            if not math.isclose(a.spacing * factor, b.spacing, rel_tol=1e-3):  # Files round their spacings.
                raise ValueError(
                    f"volumes with the spacings ({best.describe_spacing()}) and ({own.describe_spacing()}) "
                    f"cannot be combined; resample one, or {_RELABEL}"
                )
    unlike = [a.name for a, b in facing[::-1] if a.direction != b.direction and a.has_scale and b.has_scale]
    if opposed := own.opposed(best, shape) if own.has_directions and best.has_directions else unlike:
        raise ValueError(
            f"volumes that run different ways along {', '.join(opposed)} cannot be combined; "
            f"flip one, or {_RELABEL}"
        )


def _is_unnamed(calibration: Calibration) -> bool:
    return calibration.holding(False).is_plain


def _is_spaced(axis: Axis, calibration: Calibration) -> bool:
    """Whether its spacing is known. A bare 1 is, beside other bare numbers."""
    if axis.unit or axis.spacing != 1:
        return True
    space = [calibration.axes[k] for k in calibration.spatial]
    return axis in space and any(a.spacing != 1 for a in space) and not any(a.unit for a in space)

"""The frame of a stored OME-Zarr image: its axes and levels, which its label images share."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from volmorph.calibration import Calibration
from volmorph.storage.base.fingerprint import attributes_of, metadata_of
from volmorph.storage.base.opening import listing, numbered, only, parsing
from volmorph.storage.base.source import Choice
from volmorph.storage.files.places import Place, read
from volmorph.storage.formats.zarr.nodes import metadata_at
from volmorph.storage.formats.zarr.ome_geometry import Metadata, geometry
from volmorph.storage.formats.zarr.ome_reader import (
    groups_around,
    images_in,
    is_label_image,
    level_in,
    level_paths,
    metadata_in,
)
from volmorph.windows import Shape, ceil_div

_CONVERT = "first save it to a name that ends in .ome.zarr, or use `volmorph convert`"
_TRANSFORMATIONS = "coordinateTransformations"
_FINEST_STEP = 10**6
"""Steps are rounded to fractions with at most this denominator."""


@dataclass(frozen=True)
class Frame:
    """The version, the axes, and the shape and transformations of each level of an image."""

    version: str
    axes: list[Metadata]
    shapes: tuple[Shape, ...]
    own: list[Any]
    """The coordinate transformations of each level, as the image states them."""
    shared: Any
    """The coordinate transformations that apply to all levels, or None."""

    def calibration(self, number: int = 0) -> Calibration:
        image, level = self.multiscale([""] * len(self.shapes)), {_TRANSFORMATIONS: self.own[number]}
        return geometry(image, level, len(self.axes), True)[0]

    def multiscale(self, paths: list[str]) -> Metadata:
        """Return the fields of "multiscales" that put the levels at these paths into the frame."""
        datasets = [{"path": path, _TRANSFORMATIONS: own} for path, own in zip(paths, self.own, strict=True)]
        shared = {_TRANSFORMATIONS: self.shared} if self.shared else {}
        return {"axes": self.axes, "datasets": datasets, **shared}

    def steps(self, number: int) -> tuple[Fraction, ...]:
        """Return a level's downsampling factors from the level before it."""
        spacings = (self.calibration(k).spacing for k in (number - 1, number))
        ratios = (coarse / fine for fine, coarse in zip(*spacings, strict=True))
        return tuple(map(_step, self.shapes[number - 1], self.shapes[number], ratios))


def _step(fine: int, coarse: int, stated: float) -> Fraction:
    """Find the step between two lengths of an axis. The `stated` one counts only if it explains them.

    Some writers bin whole cells and round the length up or down, and others stretch the axis.
    """
    if not fine or not coarse:
        return Fraction(1)
    is_plausible = abs(fine / stated - coarse) < 1
    # On a long axis the two are close, so the stated step is taken for the one that it is nearer to.
    is_stretched = abs(stated - fine / coarse) <= abs(stated - round(stated))
    if is_plausible and is_stretched and math.isclose(stated, fine / coarse, rel_tol=1e-4):
        return Fraction(fine, coarse)
    factor = max(round(stated if is_plausible else fine / coarse), 1)
    is_whole = not is_plausible or math.isclose(stated, factor, rel_tol=1e-3)
    if is_whole and coarse in (fine // factor, ceil_div(fine, factor)):
        return Fraction(factor)
    return Fraction(stated).limit_denominator(_FINEST_STEP) if is_plausible else Fraction(fine, coarse)


def image_at(place: Place, series: Any) -> tuple[Place, Any]:
    """Return the group of the image that a place and a `series` name, and its entry of "multiscales"."""
    if place.name.lower().endswith((".zip", ".ozx")) or str(place).startswith("zip://"):
        raise ValueError(f"{place} is a zip file, to which no labels can be added; unpack it first")
    if metadata_at(place) is None:
        if not place.exists():
            raise FileNotFoundError(f"there is no image at {place}; labels are added to one that exists")
        raise ValueError(f"{place} is no OME-Zarr image, and only those hold labels; {_CONVERT}")
    if metadata_of(place) is not None:
        if found := image_around(place):
            return found
        raise ValueError(f"{place} is a plain zarr array, and only OME-Zarr images hold labels; {_CONVERT}")
    metadata = metadata_in(attributes_of(place))
    if metadata.get("multiscales"):
        return place, series
    if (collection := images_in(place, metadata)) is None:
        raise ValueError(f"{place} is a zarr group but no OME-Zarr image; name an image in it, or {_CONVERT}")
    kind, names = collection
    name = only(names, place, kind, "series") if series is None else numbered(names, series, "series", place)
    return image_at(place / name, None)


def image_around(array: Place) -> tuple[Place, int] | None:
    """Return the group and the series of the image that an array is a level of, or None."""
    for group, path, metadata in groups_around(array):
        with parsing(group, "OME-Zarr metadata"):
            for number, image in enumerate(metadata.get("multiscales") or ()):
                if path in level_paths(image):
                    return group, number
    return None


def frame_of(group: Place, series: Any) -> Frame:
    """Read the frame of an image from `image_at`, or raise if that cannot take labels."""
    attributes = attributes_of(group)
    if not (metadata := metadata_in(attributes)).get("multiscales"):
        raise ValueError(f"{group} is no OME-Zarr image, and only those hold labels; {_CONVERT}")
    if is_label_image(group, metadata) and group.parent.name == "labels":
        raise ValueError(
            f"{group} is a label image; name the image that it belongs to, {group.parent.parent}"
        )
    image, _ = level_in(group, metadata, Choice(series=series))
    is_third, is_nested = read(group / "zarr.json") is not None, isinstance(attributes.get("ome"), dict)
    version = "0.5" if is_third else "0.4"
    stated = str(metadata.get("version") or image.get("version") or version)
    own = [dataset.get(_TRANSFORMATIONS) for dataset in image["datasets"]]
    axes: Any = image.get("axes")
    is_named = isinstance(axes, list) and all(isinstance(a, dict) and "name" in a for a in axes)
    if stated != version or is_third != is_nested or not is_named or not all(own):
        what = (
            f"is OME-Zarr {stated}" if stated not in ("0.4", "0.5") else f"does not follow OME-Zarr {stated}"
        )
        raise ValueError(f"{group} {what}, and labels are added to versions 0.4 and 0.5; {_CONVERT}")
    shapes = {path: (metadata_of(group / path) or {}).get("shape") for path in level_paths(image)}
    if bad := [
        path for path, shape in shapes.items() if not isinstance(shape, list) or len(shape) != len(axes)
    ]:
        raise ValueError(
            f"{group} is incomplete: its metadata lists the levels {listing(bad)}, which are no arrays with "
            f"{len(axes)} axes"
        )
    in_order = tuple(tuple(shapes[path] or ()) for path in level_paths(image))
    return Frame(version, axes, in_order, own, image.get(_TRANSFORMATIONS))

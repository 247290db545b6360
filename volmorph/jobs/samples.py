"""The samples of a recipe: which files they are, what each is called, and where its outputs go."""

import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from volmorph.jobs.document import PLACEHOLDERS, Document, is_in_image, place_entry
from volmorph.jobs.text import Text
from volmorph.storage.files.paths import is_url
from volmorph.storage.files.places import Url, place_of, without_secrets
from volmorph.storage.formats.slice_folder import is_pattern
from volmorph.storage.formats.table_reader import is_table_name

_BRACES = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_FOLDER_SUFFIX = re.compile(r"(\.ome)?\.zarr$|\.n5$", re.IGNORECASE)
_FILE_SUFFIX = re.compile(r"(?<=.)(\.ome)?(\.zarr\.zip|\.[a-z]\w*(\.gz|\.bz2)?)$", re.IGNORECASE)


class Sample(NamedTuple):
    """One of the files or folders that a recipe runs on."""

    name: str
    path: str
    """A URL, or a path from the recipe's folder."""

    def fill(self, template: str) -> str:
        """Return the path with `{sample}` and `{name}` filled in. A doubled brace is a plain one."""

        def filled(found: re.Match[str]) -> str:
            if found[1] is not None and found[1] not in PLACEHOLDERS:
                raise ValueError(
                    f"{without_secrets(template)} has {found[0]}, but a path takes only {{sample}} and "
                    "{name}; double any brace that is part of a name"
                )
            return {"sample": self.path, "name": self.name}.get(found[1] or "", found[0][0])

        return _BRACES.sub(filled, template)

    def fill_input(self, template: str) -> str:
        """As `fill`, but within a glob of slices the name ``a[1]`` stands for itself, and not for ``a1``."""
        if is_url(path := self.fill(template)) or not (wild := re.search(r"[^/]*[*?]", template)):
            return path
        literal = Sample(glob.escape(self.name), glob.escape(self.path))
        return self.fill(template[: wild.start()]) + literal.fill(template[wild.start() :])


def is_for_each(template: Any) -> bool:
    """Whether a path differs from sample to sample."""
    return isinstance(template, str) and any(found[1] for found in _BRACES.finditer(template))


def samples_of(document: Document) -> list[Sample]:
    """Find the samples, and check that no output of one can harm another or be taken for one."""
    with document.at("", document.samples_key):
        samples, patterns = _found(document)
        _require_distinct(samples)
        if not any(is_for_each(place_entry(entry).get("path")) for entry in document.data["inputs"].values()):
            raise ValueError(
                'no input takes the samples; give one a path with {sample} or {name}, as in scan: "{sample}"'
            )
    for name, entry in document.data["inputs"].items():
        with document.at("input", name):
            document.path(place_entry(entry).get("path"), samples[0].fill)
    _check_outputs(document, samples, patterns)
    return samples


def _found(document: Document) -> tuple[list[Sample], list[str]]:
    """Return the samples in their order, and the globs among the entries, made absolute."""
    given, folder = document.samples, document.samples_folder
    entries = (
        given if isinstance(given, list) else list(given.values()) if isinstance(given, dict) else [given]
    )
    if not entries or not all(isinstance(entry, Text) and entry.value() is not None for entry in entries):
        raise ValueError(
            "samples must be a glob such as scans/*.tif, a list of paths, or a mapping from names to paths"
        )

    def kept(path: str) -> str:
        path = path if is_url(path) else os.path.normpath(os.path.expanduser(path))
        return path if is_url(path) or folder == document.folder else str(folder / path)

    if isinstance(given, dict):
        if bad := [name for name in given if not re.fullmatch(r"[^/\\.\0][^/\\\0]*", name)]:
            raise ValueError(f"the sample's name {str(bad[0])!r} must be fit for a file, without a slash")
        return [Sample(str(name), kept(str(path))) for name, path in given.items()], []
    paths, patterns = [], []
    for entry in map(str, entries):
        if is_url(entry) and isinstance(place := place_of(entry), Url):
            is_glob = not place.is_web and is_pattern(entry)
            paths += _matched(_objects(place), str(place)) if is_glob else [entry.rstrip("/")]
            patterns += [entry] * is_glob
            continue
        entry = str(place_of(entry)) if is_url(entry) else os.path.expanduser(entry)
        if not is_pattern(entry) or os.path.lexists(folder / entry):
            paths.append(entry)
            continue
        paths += _matched(glob.glob(entry, root_dir=folder, recursive=True), str(folder / entry))
        patterns.append(os.path.join(glob.escape(str(folder)), entry))
    return [Sample(_stem(path, folder), path) for path in dict.fromkeys(map(kept, paths))], patterns


def _objects(pattern: Url) -> list[str]:
    found = pattern.call(lambda system, path: system.glob(path))
    return [f"{pattern.protocol}://{path.strip('/')}" for path in found if "/." not in path]


def _matched(paths: Iterable[str], pattern: str) -> list[str]:
    """Sort the matches of a glob as a person counts, so that 2 comes before 10."""
    if not (found := [path for path in paths if not path.endswith(".provenance.json")]):
        raise FileNotFoundError(f"the samples {pattern} match nothing; check the glob and its folder")

    def natural(path: str) -> Any:
        return [int(part) if k % 2 else part for k, part in enumerate(re.split("([0-9]+)", path))], path

    return sorted(found, key=natural)


def _stem(path: str, folder: Path) -> str:
    """Return a path's last name, without the suffix of its format. A folder of slices keeps any dots."""
    name = place_of(path).name if is_url(path) else os.path.basename(os.path.abspath(folder / path))
    is_folder = not is_url(path) and (folder / path).is_dir()
    return (_FOLDER_SUFFIX if is_folder else _FILE_SUFFIX).sub("", name) or name


def _require_distinct(samples: Sequence[Sample]) -> None:
    seen: dict[str, Sample] = {}
    for sample in samples:
        # Many file systems do not tell upper case from lower.
        if (other := seen.setdefault(sample.name.casefold(), sample)) is not sample:
            one, two = without_secrets(other.path), without_secrets(sample.path)
            raise ValueError(
                f"the samples {one} and {two} are both named {sample.name!r}, so their results could not be "
                f"told apart; rename one, or name them all, as in samples: {{first: {one}, second: {two}}}"
            )


def _check_outputs(document: Document, samples: Sequence[Sample], patterns: Sequence[str]) -> None:
    sources = {sample: _parts(str(place_of(document.absolute(sample.path)))) for sample in samples}
    holding = {parts[:n]: sample for sample, parts in sources.items() for n in range(1, len(parts) + 1)}
    written: list[tuple[tuple[str, ...], str]] = []
    for name, entry in document.data["outputs"].items():
        with document.at("output", name):
            if is_in_image(entry):
                _require_own_labels(document, entry)
                continue
            template: Any = place_entry(entry).get("path")
            is_table = is_table_name(document.path(template, samples[0].fill))
            if not is_for_each(template) and not is_table:
                raise ValueError(
                    f"every sample would be written to {without_secrets(template)}; put {{name}} in the "
                    'path, as in "out/{name}.zarr". Only tables are joined'
                )
            for sample in samples if is_for_each(template) else samples[:1]:
                path = document.path(template, sample.fill)
                if other := holding.get(parts := _parts(str(place_of(path)))):
                    raise ValueError(
                        f"{without_secrets(path)} is the sample {other.name!r}, or holds it; write the "
                        "outputs to a folder of their own"
                    )
                is_file = is_table or path.lower().endswith((".tif", ".tiff"))
                for pattern in patterns:
                    _require_unmatched(pattern, path, is_file, document.absolute(sample.path))
                whose = f" of the sample {sample.name!r}" * is_for_each(template)
                written.append((parts, f"{str(name)!r}{whose}"))
    for name, entry in document.previews.items():
        with document.at("preview", name):
            template = place_entry(entry).get("path")
            for sample in samples if is_for_each(template) else samples[:1]:
                path = document.path(template, sample.fill)
                for pattern in patterns:
                    _require_unmatched(pattern, path, True, document.absolute(sample.path))
                written.append((_parts(str(place_of(path))), repr(str(name))))
    with document.at():
        for (first, one), (second, other_one) in itertools.pairwise(sorted(written)):
            if second[: len(first)] == first:
                raise ValueError(
                    f"the outputs {one} and {other_one} clash at {'/'.join(first)}; change a path"
                )


def _require_own_labels(document: Document, entry: dict[str, Any]) -> None:
    image, inputs = entry["image"], document.data["inputs"]
    path = place_entry(inputs[image]).get("path") if isinstance(image, str) and image in inputs else image
    if not is_for_each(path) and not is_for_each(entry.get("name")):
        raise ValueError(
            "every sample would write the same labels of one image; let `image:` name the input that takes "
            'the samples, or put {name} in the name of the labels, as in name: "nuclei of {name}"'
        )


def _require_unmatched(pattern: str, output: str, is_file: bool, own: str) -> None:
    """Refuse an output if the next run would find it, or a folder that is made for it, among the samples."""
    wanted, parts, sample = _parts(pattern), _parts(output), _parts(own)
    most = len(parts) - (is_file and pattern.endswith(("/", os.sep)))
    for path in (parts[:n] for n in range(most, 0, -1) if parts[:n] != sample[:n]):
        if _matches(wanted, path):
            raise ValueError(
                f"{without_secrets('/'.join(path))} matches the samples {without_secrets(pattern)}, so a "
                "later run would take it for one; write the outputs elsewhere, or narrow the glob"
            )


def _parts(path: str) -> tuple[str, ...]:
    return tuple(
        (path.rstrip("/") if is_url(path) else os.path.normpath(path).replace(os.sep, "/")).split("/")
    )


def _matches(pattern: Sequence[str], path: Sequence[str]) -> bool:
    if not pattern:
        return not path
    if pattern[0] == "**":
        return any(_matches(pattern[1:], path[n:]) for n in range(len(path) + 1))
    return bool(path) and fnmatch.fnmatch(path[0], pattern[0]) and _matches(pattern[1:], path[1:])

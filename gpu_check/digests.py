"""The kernels that the sources hold, and digests that change when they or their launchers do."""

import ast
import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).parents[1]

_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\s*\([^{]*?\)\s*)?(\w+)\s*\(")


class Sources:
    """The files of a checkout, as they were when this was made."""

    def __init__(self, root: Path = ROOT) -> None:
        self.root = root
        folders = ("volmorph", "benchmarks", "gpu_check", "tests")
        paths = (path for folder in folders for path in (root / folder).rglob("*.*"))
        self._texts = {p: p.read_text("utf-8") for p in paths if p.suffix in (".py", ".cu", ".cuh")}
        self._cuda = {p.name: p for p in sorted(root.glob("volmorph/kernels/*/cuda/*.cu*"))}

    @cached_property
    def kernels(self) -> dict[str, list[str]]:
        """The names of the kernels in each `.cu` file."""
        return {
            name: _KERNEL.findall(_COMMENT.sub("", "".join(self._texts[p] for p in self._included(name))))
            for name in self._cuda
            if name.endswith(".cu")
        }

    @cached_property
    def digests(self) -> dict[str, str]:
        """The digest of each `.cu` file, with its headers and its launchers."""
        return {name: self._digest({*self._included(name), *self._launchers(name)}) for name in self.kernels}

    def family(self, name: str) -> str:
        return self._cuda[name].parents[1].name

    def digest_of(self, places: Iterable[str]) -> str:
        """Return the digest of files and folders, which are given relative to the checkout."""
        roots = {self.root / place for place in places}
        return self._digest(p for p in self._texts if p in roots or not roots.isdisjoint(p.parents))

    def _digest(self, paths: Iterable[Path]) -> str:
        digest = hashlib.sha256()
        for path in sorted(paths):
            digest.update(self._texts[path].encode() + b"\0")
        return digest.hexdigest()[:12]

    def _included(self, name: str) -> list[Path]:
        paths = [self._cuda[name]]
        for path in paths:
            paths += sorted({self._cuda[header] for header in _INCLUDE.findall(self._texts[path])} - {*paths})
        return paths

    def _launchers(self, name: str) -> set[Path]:
        """Return the modules that name the file, and those in `cuda` folders that these import.

        A module beside the file that launches kernels but names no file launches what others have planned,
        so it counts too.
        """
        modules = {p: text for p, text in self._texts.items() if p.match("kernels/*/cuda/*.py")}
        paths = [path for path, text in modules.items() if f'"{name}"' in text]
        for path in paths:
            paths += {found for found in self._imported(path) if found in modules} - {*paths}
        beside = (path for path in modules if path.parent == self._cuda[name].parent)
        return {*paths, *(p for p in beside if ".launch(" in modules[p] and '.cu"' not in modules[p])}

    def _imported(self, path: Path) -> Iterator[Path]:
        for node in ast.walk(ast.parse(self._texts[path])):
            if isinstance(node, ast.ImportFrom) and node.module:
                package = self.root.joinpath(*node.module.split("."))
                yield package.with_suffix(".py")
                yield from (package / f"{alias.name}.py" for alias in node.names)

"""What the commands say and draw about volumes."""

from typing import Any

from rich import filesize

from volmorph.graph.outputs.specs import Output, Tiff
from volmorph.pictures.drawing import drawn
from volmorph.pictures.files import encoded
from volmorph.pictures.kinds import KINDS
from volmorph.storage.files.places import Place
from volmorph.storage.publish.small_file import publish_file
from volmorph.volume import Volume, facts_of


def describe(volume: Volume) -> list[str]:
    return [f"{name + ':':7} {value}" for name, value in facts_of(volume).items()]


def written(output: Output, report: dict[str, Any]) -> str:
    """Say what was written, from the report of a run with one output."""
    volume, path = Volume(output.node), output.path
    if all(each["was_current"] for each in report["outputs"].values()):
        return f"{path} is up to date"
    seconds = report["seconds"]
    dtype = output.stack.stored_dtype if isinstance(output, Tiff) else volume.dtype
    speed = filesize.decimal(int(volume.nbytes / max(seconds, 1e-3)))
    return f"wrote {path}: {volume.shape} {dtype} in {seconds:.1f} s ({speed}/s)"


def save_preview(
    volume: Volume, overlay: Volume | None, target: Place, dpi: float | None = None, **options: Any
) -> None:
    """Draw a volume with the `options` of `show`, and write the picture to a file."""
    picture = drawn(KINDS["show"].prepared(volume=volume, overlay=overlay, **options), with_pyplot=False)
    publish_file(target, encoded(picture, target.name, dpi))

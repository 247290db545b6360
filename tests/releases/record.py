"""Records a release: `python -m tests.releases.record` writes the folder named after its version.

A recorded folder never changes. It holds the public surface, and what the release made of study.yaml.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import volmorph
from tests.releases import surface

HERE = Path(__file__).parent
STEPS_BY_OTHER_NAMES = ("threshold_otsu", "multi_threshold_otsu", "measure", "histogram", "class_statistics")


def scan():
    """Two balls and a bar, with a pattern of noise."""
    z, y, x = np.indices((10, 14, 16))
    solid = ((z - 4) ** 2 + (y - 4) ** 2 + (x - 4) ** 2 < 10) | (
        (z - 6) ** 2 + (y - 3) ** 2 + (x - 13) ** 2 < 6
    )
    solid |= (y > 10) & (z > 2)
    return (1000 + 3000 * solid + (z * 131 + y * 71 + x * x * 37) % 400).astype("u2")


def command(*words):
    return subprocess.check_output([sys.executable, "-m", "volmorph", *words], text=True)


def steps():
    """The arguments of each operator of recipes and of `apply`, as `volmorph ops` gives them."""
    listed = [line.split()[0] for line in command("ops").splitlines()]
    return {op: command("ops", op).splitlines()[0] for op in sorted({*listed, *STEPS_BY_OTHER_NAMES})}


def record(folder):
    study = Path(tempfile.gettempdir(), "study")
    volmorph.save(scan(), study / "scan.zarr", chunks=8)
    recipe = shutil.copy(HERE / "study.yaml", study)
    planned = volmorph.plan(recipe)
    report = volmorph.run(recipe, report=study / "report.json")
    shutil.move(study, folder)
    found = {
        "names": surface.names(),
        "commands": surface.commands(),
        "steps": steps(),
        "tables": surface.tables(),
        "plan": sorted(surface.fields(planned)),
        "report": sorted(surface.fields(report)),
    }
    lines = {
        name: ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in part.items())
        for name, part in found.items()
        if isinstance(part, dict)
    }
    parts = [
        f'"{name}": ' + (f"{{\n{lines[name]}\n}}" if name in lines else json.dumps(part))
        for name, part in found.items()
    ]
    (folder / "surface.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    record(HERE / volmorph.__version__)

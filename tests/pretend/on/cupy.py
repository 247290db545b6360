"""Found in place of CuPy, this puts the real one on the pretend devices and then leaves it under its name."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
WHEEL = ROOT / ".venv" / "cupy"

if not (WHEEL / "cupy").is_dir():
    raise ImportError(f"the pretend devices need CuPy in {WHEEL}; `make test-cupy` installs it")
sys.path.insert(0, str(WHEEL))
sys.path.append(str(ROOT))
del sys.modules["cupy"]

from tests.pretend.install import install  # noqa: E402

try:
    install()
finally:
    # Workers inherit the path, and must find this file first too.
    sys.path.remove(str(WHEEL))
    sys.path.append(str(WHEEL))

"""Warnings that blame the line that called into the package."""

import sys
import warnings


def warn(message: str, kind: type[Warning] = UserWarning) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("volmorph."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, kind, stacklevel=level)

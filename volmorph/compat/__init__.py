"""Other libraries' functions, with their conventions, on volmorph's kernels."""

from volmorph.compat import kornia

__all__ = ["kornia"]

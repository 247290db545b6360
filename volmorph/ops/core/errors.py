"""Errors for arguments that SciPy refuses with a `RuntimeError`, so that code written for it catches them."""


class ArgumentValueError(ValueError, RuntimeError):
    """An argument has a value or a shape that does not fit."""


class ArgumentTypeError(TypeError, RuntimeError):
    """An argument has a type or a dtype that does not fit."""

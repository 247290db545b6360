"""Parses arithmetic and conditions, such as ``sphericity > 0.8 and voxels >= 100``.

The text is never run as Python. It becomes a flat list of steps in postfix order, which a loop evaluates
with whatever meaning its caller gives to names and operations: columns of a table, or blocks of volumes.
From the loosest to the tightest, the operations are ``or``; ``and``; ``not``; comparisons, which may be
chained; ``+`` and ``-``; ``*``, ``/``, ``//`` and ``%``; signs; and ``**``.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

T = TypeVar("T")

MOST_CHARACTERS = 4000
MOST_DEPTH = 32
MOST_STEPS = 1000

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER = range(1, 9)
_PRECEDENCES = {
    "or": _OR,
    "and": _AND,
    **dict.fromkeys(COMPARISONS, _COMPARISON),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "//", "%"), _PRODUCT),
    "**": _POWER,
}
_TOKEN = re.compile(
    r"(?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)|(?P<name>[^\W\d]\w*|`[^`]+`)"
    r"|(?P<sign>\*\*|//|[<>=!]=|\S)"
)
_TRUTHS = {"true": True, "false": False}
_HINTS = {"&": "and", "|": "or", "~": "not", "!": "not", "=": "==", "^": "**"}


class Constant(NamedTuple):
    value: bool | int | float


class Name(NamedTuple):
    text: str


class Operation(NamedTuple):
    """An operator or a function, which takes the last few results. A sign has one operand."""

    symbol: str
    operands: int


Step = Constant | Name | Operation


@dataclass(frozen=True)
class Expression:
    """A parsed expression: its text, and its steps in postfix order."""

    text: str
    steps: tuple[Step, ...]

    @property
    def names(self) -> list[str]:
        """The names that the expression reads, in the order of their first use."""
        return list(dict.fromkeys(step.text for step in self.steps if isinstance(step, Name)))

    def evaluate(self, value_of: Callable[[str], T], apply: Callable[..., T]) -> Any:
        """Return the expression's value.

        `value_of` gives the value of a name. `apply` carries out an operation: it gets the symbol and then
        the operands, of which constants are plain numbers.
        """
        stack: list[Any] = []
        for step in self.steps:
            if isinstance(step, Operation):
                stack[-step.operands :] = [apply(step.symbol, *stack[-step.operands :])]
            else:
                stack.append(value_of(step.text) if isinstance(step, Name) else step.value)
        return stack[0]


def parse(text: Any, argument: str, functions: Mapping[str, int]) -> Expression:
    """Parse the text of the argument called `argument`, which errors name.

    `functions` has the name of each function that the text may call, and the number of its operands.
    """
    if not isinstance(text, str):
        raise TypeError(f"{argument} must be text, such as 'a > 1 and b < 2', not {type(text).__name__}")
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"{argument} has {len(text):,} characters, over the limit of {MOST_CHARACTERS:,}")
    parser = _Parser(text, argument, functions)
    parser.expression(_OR, 0)
    parser.expect("")
    return Expression(str(text), tuple(parser.steps))


class _Token(NamedTuple):
    kind: str | None
    text: str
    start: int


class _Parser:
    """Turns tokens into postfix steps, by precedence climbing (Pratt 1973)."""

    def __init__(self, text: str, argument: str, functions: Mapping[str, int]) -> None:
        self._subject = f"{argument}={text if len(text) <= 80 else f'{text[:77]}...'!r}"
        self._functions = functions
        tokens = [_Token(match.lastgroup, match[0], match.start()) for match in _TOKEN.finditer(text)]
        self._unread = [_Token(None, "", len(text)), *reversed(tokens)]
        self.steps: list[Step] = []

    def expression(self, lowest: int, depth: int) -> None:
        """Take operands for as long as the operators between them have at least this precedence."""
        if depth > MOST_DEPTH:
            raise ValueError(
                f"{self._subject} is nested deeper than the limit of {MOST_DEPTH}; split it into steps"
            )
        self._operand(lowest, depth)
        while (precedence := _PRECEDENCES.get(self._unread[-1].text, 0)) >= lowest:
            if precedence == _COMPARISON:
                self._comparisons(depth)
                continue
            symbol = self._unread.pop().text
            self.expression(_SIGN if precedence == _POWER else precedence + 1, depth + 1)
            self._add(Operation(symbol, 2))

    def expect(self, text: str) -> None:
        if (token := self._unread.pop()).text != text:
            self._refuse(token, repr(text) if text else "an operator")

    def _comparisons(self, depth: int) -> None:
        """``a < b < c`` is ``a < b and b < c``."""
        middle: list[Step] = []
        while self._unread[-1].text in COMPARISONS:
            self._add(*middle)
            symbol, start = self._unread.pop().text, len(self.steps)
            self.expression(_SUM, depth + 1)
            is_first, middle = not middle, self.steps[start:]
            self._add(Operation(symbol, 2), *([] if is_first else [Operation("and", 2)]))

    def _operand(self, lowest: int, depth: int) -> None:
        token = self._unread.pop()
        if token.kind == "number":
            self._add(Constant(int(token.text) if token.text.isdigit() else float(token.text)))
        elif token.text in ("-", "+") or (token.text == "not" and lowest <= _NOT):
            self.expression(_NOT if token.text == "not" else _SIGN, depth + 1)
            self._add(Operation(token.text, 1))
        elif token.text == "(":
            self.expression(_OR, depth + 1)
            self.expect(")")
        elif token.kind != "name" or token.text in ("and", "or", "not"):
            self._refuse(token, "a number, a name or '('")
        elif self._unread[-1].text == "(":
            self._call(token.text, depth)
        elif token.text.lower() in _TRUTHS:
            self._add(Constant(_TRUTHS[token.text.lower()]))
        else:
            self._add(Name(token.text.strip("`")))

    def _call(self, function: str, depth: int) -> None:
        if function not in self._functions:
            raise ValueError(
                f"{self._subject} calls {function!r}, but the functions are {', '.join(self._functions)}"
            )
        for number in range(self._functions[function]):
            self.expect("," if number else "(")
            self.expression(_OR, depth + 1)
        self.expect(")")
        self._add(Operation(function, self._functions[function]))

    def _add(self, *steps: Step) -> None:
        self.steps += steps
        if len(self.steps) > MOST_STEPS:
            raise ValueError(
                f"{self._subject} is over the limit of {MOST_STEPS:,} operands and operations; "
                "split it into steps"
            )

    def _refuse(self, token: _Token, wanted: str) -> NoReturn:
        found = f"has {token.text[:20]!r} at character {token.start + 1}" if token.text else "ends"
        hint = f"; write {_HINTS[token.text]!r}" if token.text in _HINTS else ""
        raise ValueError(f"{self._subject} {found}, where it needs {wanted}{hint}")

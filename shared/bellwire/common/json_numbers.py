"""JSON numbers that keep their digits."""


class Number(float):
    """A float that keeps its JSON literal, so that it is stored and printed with the same digits."""

    __slots__ = ("_literal",)

    def __init__(self, literal: str) -> None:
        self._literal = literal

    def __repr__(self) -> str:
        return self._literal

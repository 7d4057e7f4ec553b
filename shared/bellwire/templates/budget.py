"""The step budget of one template's rendering. Steps are counted, not timed, so results are deterministic.

Every operation pays for its operands, and for a result that can be much larger than they are, before it runs.
"""

from collections.abc import Callable, Iterable, MappingView
from contextvars import ContextVar
from typing import Any, TypeVar

from jinja2.runtime import Context, LoopContext

from bellwire.common.json_numbers import Number
from bellwire.errors import BellwireError

CHARACTERS_PER_DATA_KIB = 1_024
BASE_STEPS = 8_000
STEPS_PER_DATA_KIB = 3_000
MAX_OUTPUT_BYTES = 65_536
OUTPUT_BYTES_PER_DATA_KIB = 4_096  # Applies where it allows more, which is only in a digest.
MAX_CALL_DEPTH = 64  # Twice the nesting limit of a notification's data.
MAX_DATA_KIB = 160  # A digest holds the data of 10 notifications.
CHARACTERS_PER_STEP = 16
DATA_KIB_CONTEXT_KEY = "\0data_kib"  # Cannot collide: stored keys never contain NUL.

ValueT = TypeVar("ValueT")


class RenderLimitError(BellwireError):
    """A template exceeded a rendering limit."""


class Budget:
    call_depth = 0

    def __init__(self, step_limit: int) -> None:
        self.step_limit = step_limit
        self.remaining_steps: float = step_limit


# Unset during compilation, where the LookupError stops Jinja from constant-folding a metered operation.
current_budget: ContextVar[Budget] = ContextVar("current_budget")


def add_budget(render: Callable[[Context], Iterable[str]]) -> Callable[[Context], list[str]]:
    """Wrap a template's `render` function so that each call has its own budget."""

    def render_with_budget(context: Context) -> list[str]:
        data_kib = context.parent.get(DATA_KIB_CONTEXT_KEY, 0)
        token = current_budget.set(Budget(BASE_STEPS + STEPS_PER_DATA_KIB * data_kib))
        try:
            return list(render(context))
        finally:
            current_budget.reset(token)

    return render_with_budget


def charge_steps(step_count: float) -> None:
    """Deduct `step_count` or raise `RenderLimitError`."""
    budget = current_budget.get()
    if not step_count <= budget.remaining_steps:  # Also rejects NaN.
        raise RenderLimitError(
            f"the template exceeds the rendering limit of {budget.step_limit:,} steps; "
            "reduce its loops, or the widths and counts that it reads from the data"
        )
    budget.remaining_steps -= step_count


def charge_value(value: ValueT) -> ValueT:
    """Charge for reading all of `value`, and return it."""
    budget = current_budget.get()
    step_count = 1 + len(value) // CHARACTERS_PER_STEP if isinstance(value, str) else measure_value(value)
    if step_count > budget.remaining_steps:
        charge_steps(step_count)
    budget.remaining_steps -= step_count  # Inlined, because every printed value passes through here.
    return value


def measure_value(value: Any) -> int:
    """Return the steps to read all of `value`, or raise `RenderLimitError` if they exceed the budget."""
    if isinstance(value, str):
        return 1 + len(value) // CHARACTERS_PER_STEP
    if isinstance(value, int):
        return 1 if value.bit_length() < 64 else measure_integer(value.bit_length())
    if type(value) is float:
        return 1
    if isinstance(value, Number):
        return 1 + len(repr(value)) // CHARACTERS_PER_STEP
    # Shared references can make a small structure exponentially large, so the traversal stops at the budget.
    step_count, remaining_steps, pending = 0, current_budget.get().remaining_steps, [value]
    for item in pending:
        if isinstance(item, (str, bytes)):
            step_count += len(item) // CHARACTERS_PER_STEP
        elif isinstance(item, int):
            step_count += measure_integer(item.bit_length()) - 1
        elif isinstance(item, dict):
            pending += item
            pending += item.values()
        elif isinstance(item, Number):
            step_count += len(repr(item)) // CHARACTERS_PER_STEP
        elif isinstance(item, (list, tuple, set, MappingView)):
            pending += item  # type: ignore[arg-type]
        elif isinstance(item, LoopContext):
            pending.append(item._iterable)
        elif callable(item) and isinstance(owner := getattr(item, "__self__", None), str):
            pending.append(owner)  # The repr of a bound method can include it.
        if step_count + len(pending) > remaining_steps:
            charge_steps(step_count + len(pending))
    return step_count + len(pending)


def measure_integer(bit_count: int) -> int:
    """Return the steps to multiply, divide or print an integer, all of which take quadratic time."""
    return 1 + bit_count // 64 + (bit_count // 256) ** 2


def charge_iterations(values: Iterable[Any], steps_per_item: int = 1) -> Iterable[Any]:
    """Charge for a whole loop over `values` before it starts."""
    charge_steps(len(values) * steps_per_item)  # type: ignore[arg-type]
    return values


def check_output_size(text: str, context: Context) -> None:
    limit = max(MAX_OUTPUT_BYTES, OUTPUT_BYTES_PER_DATA_KIB * context.parent.get(DATA_KIB_CONTEXT_KEY, 0))
    if len(text) > limit or len(text.encode(errors="replace")) > limit:
        raise RenderLimitError(
            f"the template's output exceeds the rendering limit of {limit:,} bytes; use `truncate`"
        )

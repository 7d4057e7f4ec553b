"""Instrumentation of a template's syntax tree, for the work that Jinja does without calling a hook."""

from collections.abc import Callable
from typing import Any

from jinja2 import nodes

from bellwire.templates.budget import CHARACTERS_PER_STEP, charge_iterations, charge_value

_VALUE_FILTER, _LOOP_FILTER = "_bellwire_value", "_bellwire_loop"
_CONTAINER_FILTER = "_bellwire_container"

METERING_FILTERS: dict[str, Callable[..., Any]] = {
    _VALUE_FILTER: charge_value,
    _LOOP_FILTER: charge_iterations,
    _CONTAINER_FILTER: lambda value: value if isinstance(value, dict) else charge_value(value),
}

# A template that has only these reads each value once for each time that its source names it.
_LINEAR_NODES = (
    *(nodes.Output, nodes.TemplateData, nodes.Name, nodes.Getattr, nodes.Const),
    *(nodes.If, nodes.CondExpr, nodes.And, nodes.Or, nodes.Not),
)
_MAX_UNMETERED_NAMES = 16


def needs_metering(tree: nodes.Template) -> bool:
    descendants = list(tree.find_all(nodes.Node))
    name_count = sum(isinstance(node, nodes.Name) for node in descendants)
    return name_count > _MAX_UNMETERED_NAMES or not all(
        isinstance(node, _LINEAR_NODES) for node in descendants
    )


def add_metering(tree: nodes.Template) -> None:
    """Make loops, macro bodies, output, comparisons, slices and hashing charge the budget."""
    # Parents come first, so that a body's cost excludes the nodes that are added here.
    for node in list(tree.find_all(nodes.Node)):
        match node:
            case nodes.For(recursive=False):
                node.iter = wrap_in_filter(node.iter, _LOOP_FILTER, nodes.Const(_count_steps(node)))
            case nodes.For():  # `loop(children)` bypasses `iter`, but not the condition.
                charge = _build_charge(node)
                node.test = nodes.And(charge, node.test, lineno=node.lineno) if node.test else charge
            case nodes.Macro() | nodes.CallBlock():
                node.body.insert(0, nodes.ExprStmt(_build_charge(node), lineno=node.lineno))
            case nodes.Output():
                node.nodes = [_meter_value(child) for child in node.nodes]
            case nodes.Compare():
                node.expr = _meter_value(node.expr)
            case nodes.Operand(op="in" | "notin"):
                node.expr = wrap_in_filter(node.expr, _CONTAINER_FILTER)
            case nodes.Operand():
                node.expr = _meter_value(node.expr)
            case nodes.Getitem(arg=nodes.Slice()) | nodes.Neg() | nodes.Pos():
                node.node = _meter_value(node.node)
            case nodes.Getitem():
                node.arg = _meter_value(node.arg)
            case nodes.Pair():
                node.key = _meter_value(node.key)
            case nodes.Call() | nodes.Filter() | nodes.Test():
                node.dyn_args = node.dyn_args and wrap_in_filter(node.dyn_args, _LOOP_FILTER, nodes.Const(1))
                node.dyn_kwargs = node.dyn_kwargs and _meter_value(node.dyn_kwargs)
    tree.set_environment(tree.environment)  # type: ignore[arg-type]


def wrap_in_filter(node: nodes.Node, name: str, *args: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(
        node, name, list(args), [], None, None, lineno=node.lineno, environment=node.environment
    )


def _meter_value(node: nodes.Expr) -> nodes.Expr:
    return node if isinstance(node, nodes.TemplateData | nodes.Const) else wrap_in_filter(node, _VALUE_FILTER)


def _build_charge(node: nodes.Node) -> nodes.Filter:
    """Build a truthy expression that charges for one execution of the body of `node`."""
    return wrap_in_filter(
        nodes.Const((0,), lineno=node.lineno), _LOOP_FILTER, nodes.Const(_count_steps(node))
    )


def _count_steps(node: nodes.Node) -> int:
    """Return the cost of one execution of a loop's or a macro's body: its expressions and literal text."""
    step_count = 1
    for child in node.iter_child_nodes(exclude=("iter",)):
        for each in (child, *child.find_all(nodes.Node)):
            match each:
                case nodes.TemplateData(data=text) | nodes.Const(value=str(text)):
                    step_count += 1 + len(text) // CHARACTERS_PER_STEP
                case nodes.Expr() | nodes.Block():
                    step_count += 1
    return step_count

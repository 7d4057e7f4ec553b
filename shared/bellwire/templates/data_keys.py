"""Static analysis of the data keys that a template reads."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import nodes

from bellwire.common.locales import DEFAULT_LOCALE
from bellwire.templates.environment import get_environment

KeyPath = tuple[str, ...]  # ("order", "id") for `order.id`. A list adds no element to a path.
_Aliases = dict[str, KeyPath]  # The template's own variables. An empty path means a computed value.

_OPTIONAL_INPUT_FILTERS = {"default", "d", "length", "count"}
_SUBSET_FILTERS = {
    *("default", "d", "first", "last", "list", "reject", "rejectattr", "reverse", "select", "selectattr"),
    *("sort", "unique"),
}


class DataKeys(NamedTuple):
    used: frozenset[KeyPath]
    required: frozenset[KeyPath]  # Printed without a default or a condition.


def collect_data_keys(sources: Iterable[str], extra_keys: Iterable[str] = ()) -> DataKeys:
    """Return the keys that the templates `sources` read, with `extra_keys` as further required keys."""
    references = [reference for source in sources for reference in _list_references(source)]
    references += [((key,), True) for key in extra_keys]
    return DataKeys(
        frozenset(path for path, _ in references),
        frozenset(path for path, is_required in references if is_required),
    )


def has_key(value: Any, path: KeyPath) -> bool:
    """Return whether `value` has `path`. A null or an empty list on the path counts as having it."""
    if not path or value is None:
        return True
    if isinstance(value, list):
        return not value or any(has_key(item, path) for item in value)
    return isinstance(value, dict) and path[0] in value and has_key(value[path[0]], path[1:])


@lru_cache(maxsize=4096)
def _list_references(source: str) -> tuple[tuple[KeyPath, bool], ...]:
    return tuple(_find_references(get_environment(DEFAULT_LOCALE).parse(source), {}, True))


def _find_references(
    node: nodes.Node, aliases: _Aliases, is_required: bool
) -> Iterator[tuple[KeyPath, bool]]:
    """Yield the path of each reference below `node`, and whether it is required."""
    if not isinstance(node, nodes.Filter) and (path := _resolve_path(node, aliases)):
        yield path, is_required and not isinstance(node, nodes.Call)  # `get` handles absence.
    children = list(node.iter_child_nodes())
    match node:
        case nodes.Getattr() | nodes.Getitem() if _resolve_path(node, aliases):
            # Only the whole path is a key, but a filter or an index inside it can read others.
            whole = _resolve_path(node, aliases)
            for child in children:
                found = _find_references(child, aliases, is_required)
                yield from (each for each in found if each[0] != whole[: len(each[0])])
            return
        case nodes.Assign(target=target, node=value):
            yield from _find_references(value, aliases, is_required and not _resolve_path(value, aliases))
            aliases.update(_bind_target(target, value, aliases))
            return
        case nodes.For(target=target, iter=values):
            yield from _find_references(values, aliases, is_required)
            aliases = aliases | {"loop": ()} | _bind_target(target, values, aliases)
            children = list(node.iter_child_nodes(exclude=("target", "iter")))
        case nodes.Name(name=name, ctx="store" | "param"):
            aliases[name] = ()
        case nodes.Call(node=nodes.Getattr(node=owner, attr=method)):  # A method's name is not a key.
            children[0], is_required = owner, is_required and method != "get"
        case nodes.If() | nodes.CondExpr() | nodes.Or() | nodes.And() | nodes.Test():
            is_required = False
        case nodes.Filter(node=nodes.Node() as values, name=name):
            is_required = is_required and name not in _OPTIONAL_INPUT_FILTERS
            if (path := _resolve_path(values, aliases)) and (attribute := _get_attribute_argument(node)):
                yield (*path, *attribute.split(".")), is_required
    for child in children:
        yield from _find_references(child, aliases, is_required)


def _resolve_path(node: nodes.Node, aliases: _Aliases) -> KeyPath:
    """Return the path of the data that `node` evaluates to, or an empty path if it is computed."""
    match node:
        case nodes.Name(name=name, ctx="load"):
            return aliases.get(name, (name,))
        case (
            nodes.Getattr(node=owner, attr=key)
            | nodes.Getitem(node=owner, arg=nodes.Const(value=str(key)))
            | nodes.Call(node=nodes.Getattr(node=owner, attr="get"), args=[nodes.Const(value=str(key)), *_])
        ):
            path = _resolve_path(owner, aliases)
            return path and (*path, key)
        case nodes.Getitem(node=owner, arg=nodes.Const() | nodes.Slice() | nodes.Neg()):
            return _resolve_path(owner, aliases)
        case nodes.Filter(node=nodes.Node() as values, name=name) if name in _SUBSET_FILTERS:
            return _resolve_path(values, aliases)
    return ()


def _bind_target(target: nodes.Node, value: nodes.Node, aliases: _Aliases) -> _Aliases:
    if isinstance(target, nodes.Name):
        return {target.name: _resolve_path(value, aliases)}
    return {name.name: () for name in target.find_all(nodes.Name)}


def _get_attribute_argument(node: nodes.Filter) -> str:
    """Return the field that a filter such as `map(attribute="name")` reads from each item."""
    arguments = [keyword.value for keyword in node.kwargs if keyword.key == "attribute"]
    if node.name in ("selectattr", "rejectattr", "groupby", "sum"):
        arguments += node.args[:1]
    return next((str(each.value) for each in arguments if isinstance(each, nodes.Const)), "")

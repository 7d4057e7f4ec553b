"""Generic create, get, list, patch and delete routes for Google API resources."""

import re
from collections.abc import Callable
from functools import partial
from typing import Generic, Literal, TypeVar

from fastapi import APIRouter
from pydantic.alias_generators import to_camel

from bellwire_emulators.rest import ApiError, Json, RestModel, add_route, parse_body


class Resource(RestModel):
    name: str


R = TypeVar("R", bound=Resource)


class ResourceCollection(Generic[R]):
    """The resources under one path, such as /v2/projects/{project}/locations/{location}/queues."""

    def __init__(
        self,
        model: type[R],
        path: str,
        id_pattern: str,
        *,
        validate: Callable[[R], object] = lambda resource: None,
        on_change: Callable[[str], object] = lambda name: None,
    ) -> None:
        self.items: dict[str, R] = {}
        self.path = path
        self._model = model
        self._kind = model.__name__.lower()
        self._id_pattern = id_pattern
        self._validate = validate
        self._on_change = on_change

    def get(self, name: str) -> R:
        if name not in self.items:
            raise ApiError("NOT_FOUND", f"The {self._kind} {name} does not exist")
        return self.items[name]

    def create(self, parent: str, body: Json) -> R:
        resource = parse_body(self._model, body)
        if not re.fullmatch(f"{re.escape(parent)}/{self._id_pattern}", resource.name):
            raise ApiError(
                "INVALID_ARGUMENT", f"name: {resource.name!r} must match {parent}/{self._id_pattern}"
            )
        if resource.name in self.items:
            raise ApiError("ALREADY_EXISTS", f"The {self._kind} {resource.name} already exists")
        return self._store_resource(resource)

    def delete(self, name: str) -> None:
        del self.items[self.get(name).name]
        self._on_change(name)

    def add_routes(self, router: APIRouter, create_method: Literal["PUT", "POST"] | None) -> None:
        """Add the routes. `create_method` is PUT for Pub/Sub, or None to omit create and patch."""
        item_path = self.path + "/{id}"
        add_route(router, "GET", self.path, self._handle_list)
        add_route(router, "GET", item_path, self._handle_get)
        add_route(router, "DELETE", item_path, self._handle_delete)
        if create_method == "PUT":
            add_route(router, "PUT", item_path, self._handle_put)
        if create_method == "POST":
            add_route(router, "POST", self.path, self._handle_post)
        if create_method:
            add_route(router, "PATCH", item_path, self._handle_patch)

    def add_pause_routes(self, router: APIRouter, resumed_state: str) -> None:
        for verb, state in {"pause": "PAUSED", "resume": resumed_state}.items():
            add_route(router, "POST", f"{self.path}/{{id}}:{verb}", partial(self._set_state, state))

    def _store_resource(self, resource: R) -> R:
        self._validate(resource)
        self.items[resource.name] = resource
        self._on_change(resource.name)
        return resource

    async def _handle_list(self, parent: str, _: Json) -> Json:
        resources = [item.to_json() for name, item in self.items.items() if name.startswith(parent + "/")]
        return {self._kind + "s": resources}

    async def _handle_get(self, name: str, _: Json) -> Json:
        return self.get(name).to_json()

    async def _handle_delete(self, name: str, _: Json) -> Json:
        self.delete(name)
        return {}

    async def _handle_put(self, name: str, body: Json) -> Json:
        return self.create(name.rpartition("/")[0], body | {"name": name}).to_json()

    async def _handle_post(self, parent: str, body: Json) -> Json:
        return self.create(parent, body).to_json()

    async def _handle_patch(self, name: str, body: Json) -> Json:
        mask = body.pop("updateMask", None)
        changes = parse_body(
            RestModel, body.get(self._kind, body)
        ).to_json()  # Only Pub/Sub wraps the resource.
        fields = self.get(name).to_json()
        for path in str(mask).split(",") if mask else changes:
            _apply_mask_path(
                [to_camel(key) if "_" in key else key for key in path.split(".")], changes, fields
            )
        return self._store_resource(parse_body(self._model, fields | {"name": name})).to_json()

    async def _set_state(self, state: str, name: str, _: Json) -> Json:
        return self._store_resource(self.get(name).model_copy(update={"state": state})).to_json()


def _apply_mask_path(path: list[str], source: Json, target: Json) -> None:
    """Copy the field at `path` from `source` to `target`, or clear it if `source` omits it."""
    key, *subpath = path
    if subpath:
        nested = source.get(key, {}), target.setdefault(key, {})
        if not all(isinstance(fields, dict) for fields in nested):
            raise ApiError("INVALID_ARGUMENT", f"updateMask: {key} has no field {subpath[0]}")
        _apply_mask_path(subpath, *nested)
    elif key in source:
        target[key] = source[key]
    else:
        target.pop(key, None)

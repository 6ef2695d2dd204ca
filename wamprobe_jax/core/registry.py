"""Names for worlds, models and metrics. Entries are plain data, so listing them imports nothing."""

import functools
import importlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Generic, Protocol, TypeVar

from wamprobe_jax.core.errors import InputError, unknown_name


def import_object(path: str) -> Any:
    """The object at `package.module:name`."""
    module, _, name = path.partition(":")
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


@dataclass(frozen=True)
class Entry:
    """A named world or model. `factory` is an import path, which is called with `options`."""

    name: str
    factory: str
    summary: str
    options: Mapping[str, Any] = field(default_factory=dict)
    default: bool = False


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Item = TypeVar("Item", bound=_Named)


class Registry(Generic[Item]):
    """Built-in entries, and those that other packages publish in an entry-point group."""

    def __init__(self, kind: str, group: str, built_in: Iterable[Item]) -> None:
        self._kind, self._group, self._built_in = kind, group, tuple(built_in)

    @functools.cached_property
    def _items(self) -> dict[str, Item]:
        items = {item.name: item for item in self._built_in}
        for point in metadata.entry_points(group=self._group):
            try:
                item = point.load()
            except Exception as error:
                raise InputError(f"The plug-in {point.value} failed to load: {error}") from error
            if items.setdefault(item.name, item) is not item:
                raise InputError(f"The plug-in {point.value} reuses the name {item.name!r}.")
        return items

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items.values())

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __getitem__(self, name: str) -> Item:
        if name not in self._items:
            raise unknown_name(self._kind, name, self._items)
        return self._items[name]

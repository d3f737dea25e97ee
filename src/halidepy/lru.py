"""A cache of bounded size, for where `functools.lru_cache` will not do because the key is not the whole question."""

from __future__ import annotations

from collections import OrderedDict
from typing import Generic, TypeVar

Key = TypeVar("Key")
Entry = TypeVar("Entry")


class LruCache(Generic[Key, Entry]):
    """The least recently used entries go first.

    Threads may share one. It takes no lock, since it is on the path of every call, and since letting go of machine code
    takes LLVM's. Each step is one operation on the dictionary, and a KeyError means that another thread came between.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.entries: OrderedDict[Key, Entry] = OrderedDict()

    def get(self, key: Key) -> Entry | None:
        try:
            self.entries.move_to_end(key)
            return self.entries[key]
        except KeyError:
            return None

    def put(self, key: Key, entry: Entry) -> None:
        self.entries.pop(key, None)
        self.entries[key] = entry
        while len(self.entries) > self.capacity:
            self.evict()

    def evict(self) -> Entry | None:
        try:
            return self.entries.popitem(last=False)[1]
        except KeyError:
            return None

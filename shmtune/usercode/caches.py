"""Carries a function's `lru_cache`, whose results may rest on files or state that have changed."""

import functools
import gc
import pickle
from collections.abc import Callable
from typing import Any

LRU_CACHE: Any = type(functools.lru_cache(abs))

_KEYWORDS = ("keywords follow",)


def cached_results(function: Any) -> dict[tuple[Any, ...], Any]:
    """Return what the cache holds, by call. Only the garbage collector can see into one."""
    parts = gc.get_referents(function)
    place = max(at for at, part in enumerate(parts) if type(part) is object)
    mark = parts[place]  # which comes before the keywords in a key
    table = next(part for part in reversed(parts[:place]) if type(part) is dict)
    if function.cache_parameters()["maxsize"] is not None and table:
        # After the cache's own type, each link of its list shows a key, a result and its type.
        links = parts[1 : 1 + 3 * len(table)]
        if set(map(id, links[::3])) != set(map(id, table)):
            raise pickle.PicklingError(f"cannot copy the lru_cache of {function.__qualname__}")
        table = dict(zip(links[::3], links[1::3], strict=True))
    return {
        tuple(_KEYWORDS if part is mark else part for part in key)
        if type(key) is tuple
        else (key,): result
        for key, result in table.items()
    }


def cached(
    function: Callable[..., Any], parameters: dict[str, Any], results: dict[tuple[Any, ...], Any]
) -> Callable[..., Any]:
    """Return the function with a cache that starts from what `cached_results` has returned."""

    def known_or_new(*values: Any, **keywords: Any) -> Any:
        key = values
        if keywords:
            key += _KEYWORDS, *(part for pair in keywords.items() for part in pair)
        if parameters["typed"]:
            key += tuple(map(type, [*values, *keywords.values()]))
        return results.pop(key) if key in results else function(*values, **keywords)

    return functools.update_wrapper(functools.lru_cache(**parameters)(known_or_new), function)

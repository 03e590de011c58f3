"""Pickles a question for a slot, so that the classes in the answer are the caller's own.

Unpickling a class of `__main__` where it was defined would replace its methods with copies that no
longer see the script's globals.
"""

import io
import pickle
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import cloudpickle


def dump_question(function: Callable[..., Any], *arguments: Any) -> tuple[bytes, list[object]]:
    """The pickle of `(code, function, arguments)`, and that code: its classes and functions."""
    lister = _Lister()
    lister.dump(arguments)
    return cloudpickle.dumps((lister.code, function, arguments)), lister.code


def dump_answer(answer: object, code: Sequence[object]) -> bytes:
    file = io.BytesIO()
    pickler = _Referrer(file)
    pickler.places = {id(each): place for place, each in enumerate(code)}
    pickler.dump(answer)
    return file.getvalue()


def load_answer(pickled: bytes, code: Sequence[object]) -> Any:
    unpickler = _Resolver(io.BytesIO(pickled))
    unpickler.code = code
    return unpickler.load()


class _Lister(cloudpickle.Pickler):
    def __init__(self) -> None:
        self.code: list[object] = []
        super().__init__(io.BytesIO(), buffer_callback=lambda _: None)

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented and isinstance(obj, type | FunctionType):  # by value
            self.code.append(obj)
        return reduced


class _Referrer(cloudpickle.Pickler):
    places: dict[int, int]

    def persistent_id(self, obj: object) -> int | None:
        return self.places.get(id(obj))


class _Resolver(pickle.Unpickler):
    code: Sequence[object]

    def persistent_load(self, place: int) -> Any:
        return self.code[place]

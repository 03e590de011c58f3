"""What the methods have in common that run another method."""

from dataclasses import dataclass
from typing import ClassVar

from shmtune.shortcuts.contract import Method, Plain


@dataclass(frozen=True)
class Wrapper(Method):
    """Its job has the inner method's traits, so any long work of its own belongs in a stage."""

    inner: Method
    shortcut: ClassVar[str]

    @property
    def name(self) -> str:
        is_plain = isinstance(self.inner, Plain)
        return self.shortcut if is_plain else f"{self.shortcut}+{self.inner.name}"

    @property
    def compiled(self) -> bool:
        return self.inner.compiled

    @property
    def answers_late(self) -> bool:
        return self.inner.answers_late

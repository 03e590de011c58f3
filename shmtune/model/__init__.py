"""Defines the model that `shmtune run` saves.

Saved files name `restore`, which must therefore stay here for ever.
"""

from typing import Any

FORMAT_VERSION = 2  # which adds blends to format 1


def restore(version: int, payload: bytes) -> Any:
    """Rebuild a saved model when it is unpickled, or refuse one of a newer format."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model has format version {version}, and this shmtune reads up to "
            f"{FORMAT_VERSION}. Upgrade shmtune."
        )
    from shmtune.model.stored import unpacked
    from shmtune.model.tuned import TunedModel

    return TunedModel(*unpacked(payload))

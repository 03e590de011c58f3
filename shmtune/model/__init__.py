"""The model that `shmtune run` saves. Its files name `restore`, which must stay here for ever."""

from typing import Any

FORMAT_VERSION = 1


def restore(version: int, payload: bytes) -> Any:
    """What unpickling a model calls."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model has format version {version}, and this shmtune reads up to "
            f"{FORMAT_VERSION}. Upgrade shmtune."
        )
    from shmtune.model.stored import unpacked
    from shmtune.model.tuned import TunedModel

    return TunedModel(*unpacked(payload))

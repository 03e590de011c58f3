"""Makes a pandas frame over existing arrays, for which pandas has a public function from 3.0."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from shmtune.versions import version_of


def frame_of_blocks(blocks: Iterable[tuple[Any, Any]], index: Any, columns: Any) -> Any:
    """Return a frame that copies nothing. A block is an array and the positions of its columns."""
    if version_of(pd) >= (3, 0):
        from pandas.api.internals import create_dataframe_from_blocks

        return create_dataframe_from_blocks(list(blocks), index, columns)
    from pandas.core.internals import BlockManager
    from pandas.core.internals.api import make_block

    manager = BlockManager([make_block(*block, ndim=2) for block in blocks], [columns, index])
    return pd.DataFrame._from_mgr(manager, manager.axes)

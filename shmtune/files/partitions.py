"""Makes columns of folders such as `year=2024`, in which Hive, Spark and Arrow store a table."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa

FOLDER = re.compile(r"([^=._][^=]*)=(.*)")

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}|0[1-9]")  # month=01 is a number, and zip=01234 a code


@dataclass(frozen=True)
class Partitions:
    """Holds the values that the shards' folders give to columns."""

    keys: Mapping[str, bool] = field(default_factory=dict)  # whether each has only whole numbers
    values: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by shard and key

    @classmethod
    def of(cls, within: Mapping[str, str]) -> Self:
        """Find them in each shard's path within the folder that was given."""
        keys: dict[str, bool] = {}
        values: dict[str, dict[str, str]] = {}
        for shard, path in within.items():
            for match in filter(None, map(FOLDER.fullmatch, path.split(os.sep)[:-1])):
                key, value = map(unquote, match.groups())
                keys.setdefault(key, True)
                if value not in ("", _NULL):
                    values.setdefault(shard, {})[key] = value
                    keys[key] &= _WHOLE.fullmatch(value) is not None
        return cls(keys, values)

    def added(self, table: Any, shard: str) -> Any:
        """Return a block with a column for each key that its file does not hold itself."""
        for key, is_whole in self.keys.items():
            if key not in table.column_names:
                value = self.values.get(shard, {}).get(key)
                cell = pa.scalar(int(value) if value and is_whole else value)
                table = table.append_column(key, pa.repeat(cell, table.num_rows))
        return table

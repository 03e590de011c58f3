import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from tf_examples import tfrecord

from shmtune.files import arff, delimited, json_records, npy, parquet, svmlight
from shmtune.files import tfrecord as tfrecord_reader


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes text or bytes in a folder that is also the current one, and gives the name."""
    monkeypatch.chdir(tmp_path)

    def write(content, name="t.csv"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """A few rows to a block, so that a small file has the seams of a large one."""
    monkeypatch.setattr(delimited, "_block_size", lambda n_columns: 200)
    monkeypatch.setattr(parquet, "_CELLS", 1)
    monkeypatch.setattr(arff, "_CELLS", 20)
    monkeypatch.setattr(parquet, "_FEWEST_ROWS", 7)
    for module in (npy, svmlight, tfrecord_reader, json_records, arff):
        monkeypatch.setattr(module, "_BLOCK", 200)


@pytest.fixture(scope="session")
def encode():
    """A frame whose first column is its target, as the bytes of a file."""

    def encode(frame: pd.DataFrame, format):
        file = io.BytesIO()
        if format in ("csv", "tsv"):
            frame.to_csv(file, index=False, sep="," if format == "csv" else "\t")
        elif format == "parquet":
            frame.to_parquet(file, index=False)
        elif format == "xlsx":
            frame.to_excel(file, index=False, engine="openpyxl")
        elif format == "json":
            frame.to_json(file, orient="records", lines=True)
        elif format == "arff":
            kinds = ["numeric" if dtype.kind in "if" else "string" for dtype in frame.dtypes]
            declared = (
                f"@attribute {name} {kind}" for name, kind in zip(frame, kinds, strict=True)
            )
            rows = (",".join(map(repr, row.values())) for row in frame.to_dict("records"))
            file.write("\n".join(["@relation t", *declared, "@data", *rows, ""]).encode())
        elif format == "npy":
            np.save(file, frame.to_numpy())
        elif format == "tfrecord":
            file.write(tfrecord(frame.to_dict("records")))
        elif len(frame):
            dump_svmlight_file(frame.iloc[:, 1:], frame.iloc[:, 0], file, zero_based=False)
        return file.getvalue()

    return encode

"""`load_dataset`: files to `(X, y)`, in this machine's shared memory or on a Dask cluster."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from shmtune.files.options import FileOptions


def load_dataset(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    target: str | int | None = None,
    format: Literal["csv", "tsv", "parquet", "svmlight", "npy", "tfrecord"] | None = None,
    drop: Sequence[str | int] = (),
    text: Sequence[str | int] = (),
    missing: Sequence[str] = (),
    units: Sequence[str] = (),
    decimal: Literal[".", ","] | None = None,
    thousands: Literal[",", ".", " ", "'"] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    memory_limit: float | str | None = None,
    max_record_size: float | str = "64MB",
    client: Any = None,
) -> tuple[Any, Any]:
    """Read a file or its shards, compressed or not, into shared memory.

    Shards are read in parallel, and the rows keep their order. Types are settled over all rows.
    Where a file could be read in two ways, the error names the option that settles it.

    Parameters
    ----------
    path : str, path or list of them
        A file, a folder, a glob, or ``train@12`` or ``train@*`` for ``train-00000-of-00012`` and
        its siblings. A prefix such as ``csv:`` names the format.
    target : str or int, default=None
        The name or position of the column that becomes `y`. An svmlight file needs none.
    format : {"csv", "tsv", "parquet", "svmlight", "npy", "tfrecord"}, default=None
        By default it is told from the first file's name and first bytes. `units`, `decimal`,
        `thousands`, `date_order`, `header` and `delimiter` apply to CSV and TSV only.
    drop : list of str or int, default=()
        Columns to leave out.
    text : list of str or int, default=()
        Columns to keep as they are written, even if they look like numbers, dates or ``NA``.
    missing : list of str, default=()
        Words or numbers that mark a missing value, beside empty cells and the usual ``NA`` or
        ``null``.
    units : list of str, default=()
        Signs to take off numbers, such as ``"$"`` or ``"%"``. The numbers are not scaled.
    decimal : {".", ","}, default=None
        The decimal mark. By default it is the point, unless a point may be marking thousands.
    thousands : {",", ".", " ", "'"}, default=None
        The mark between groups of digits.
    date_order : {"dmy", "mdy", "ymd"}, default=None
        How to read 01/02/03. Needed only if no date in the column shows the order.
    header : bool, default=None
        Whether the first row of a CSV names the columns. If not, they are "0", "1" and so on.
    delimiter : str, default=None
        The character between a CSV's fields. By default it is sniffed.
    encoding : str, default="utf-8"
        The encoding of a text file.
    memory_limit : int or str, default=None
        The most that the loaded data may take, in bytes or as in ``"8GB"``. By default, what the
        machine or container has free.
    max_record_size : int or str, default="64MB"
        The longest line or TFRecord record to accept.
    client : dask.distributed.Client, default=None
        Have that cluster's workers read the shards.

    Returns
    -------
    X : DataFrame, csr_matrix or ndarray
        A sparse matrix for svmlight, an array for ``.npy``, and otherwise a frame whose text
        columns have the dtype ``category``. A Parquet file's named pandas index is the index of
        `X` and `y`.
    y : Series, ndarray or None
        The file's own labels, or None without a target.

    Raises
    ------
    FileNotFoundError
        If the file or one of its shards is missing.
    ValueError
        If a file is damaged or ambiguous, or has no such column.
    MemoryError
        If the data cannot fit.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from shmtune import load_dataset
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "homes.csv")
    ...     _ = path.write_text("rooms;town;price\\n3;Bern;1,5\\n4;Graz;2,25\\n")
    ...     X, y = load_dataset(path, target="price", decimal=",")
    >>> [str(dtype) for dtype in X.dtypes]
    ['int64', 'category']
    >>> y.tolist()
    [1.5, 2.25]
    """
    from shmtune.files.loading import load, make_request

    options = FileOptions(
        target=target,
        format=format,
        drop=drop,
        text=text,
        missing=missing,
        units=units,
        decimal=decimal,
        thousands=thousands,
        date_order=date_order,
        header=header,
        delimiter=delimiter,
        encoding=encoding,
        memory_limit=memory_limit,
        max_record_size=max_record_size,
    )
    if client is not None:
        from shmtune.backends.dask.loading import load_on_cluster

        return load_on_cluster(client, make_request(path, options))
    X, y, _ = load(path, options)
    return X, y

"""`load_dataset`: files to `(X, y)`, in this machine's shared memory or on a Dask cluster."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from shmtune.files.options import FileOptions


def load_dataset(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    target: str | int | None = None,
    format: Literal["csv", "tsv", "parquet", "svmlight", "npy", "tfrecord", "xlsx", "json", "arff"]
    | None = None,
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
    number: Sequence[str | int] = (),
    quotes: bool | None = None,
    sheet: str | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> tuple[Any, Any]:
    """Read a file or its shards, compressed or not, into shared memory.

    Shards are read in parallel, and the rows keep their order. Types are settled over all rows.
    Where the data shows an unusual reading to be right, a warning says that it was taken. Where a
    file could be read in two ways, the error names the option that settles it.

    Parameters
    ----------
    path : str, path or list of them
        A file, a folder, a glob, or ``train@12`` or ``train@*`` for ``train-00000-of-00012`` and
        its siblings. A prefix such as ``csv:`` names the format.
    target : str or int, default=None
        The name or position of the column that becomes `y`. An svmlight file needs none.
    format : str, default=None
        "csv", "tsv", "xlsx", "json", "arff", "parquet", "tfrecord", "svmlight" or "npy". By
        default it is told from the first file's name and first bytes.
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
        The decimal mark. By default it is the point, or between semicolons a comma that can
        be nothing else.
    thousands : {",", ".", " ", "'"}, default=None
        The mark between groups of digits.
    date_order : {"dmy", "mdy", "ymd"}, default=None
        How to read 01/02/03. Needed only if no date in the column shows the order.
    header : bool, default=None
        Whether the first row of a table names the columns. If not, they are "0", "1" and so on.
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
    number : list of str or int, default=()
        Columns that hold numbers, although leading zeros make them look like codes.
    quotes : bool, default=None
        Whether quotes enclose a CSV's fields, or are text. By default they enclose fields, unless
        that would join lines that look like rows.
    sheet : str, default=None
        The name of the workbook's sheet. Needed only if several hold a table.
    progress : bool or "auto", default="auto"
        Whether to show progress on stderr. "auto" shows it once loading takes a while.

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
    from shmtune.report import watch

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
        number=number,
        quotes=quotes,
        sheet=sheet,
    )
    with watch(progress, "load_dataset") as listener:
        listener.phase("reading")
        on_progress = partial(listener.beat, -1)
        if client is not None:
            from shmtune.backends.dask.loading import load_on_cluster

            return load_on_cluster(client, make_request(path, options), on_progress)
        X, y, _ = load(path, options, on_progress)
    return X, y

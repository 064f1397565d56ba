"""Rows as an Arrow table, and that as a data frame."""

from __future__ import annotations

import importlib
import json
from collections.abc import Sequence
from typing import Any, Literal

from ._engine import Error, Reply

Frame = Literal["pandas", "polars", "arrow"]


def check(frame: Frame) -> None:
    """Before the question, so that a long wait does not end in a missing library."""
    if frame not in ("pandas", "polars", "arrow"):
        raise Error(f"frame is 'pandas', 'polars' or 'arrow', not {frame!r}")
    for library in ["pyarrow"] if frame == "arrow" else ["pyarrow", frame]:
        try:
            importlib.import_module(library)
        except ImportError as error:
            extra = "polars" if frame == "polars" else "pandas"
            raise ImportError(f"tables need {library}; run: pip install 'gpuwhy[{extra}]'") from error


def _array(values: Sequence[Any], declared: str) -> Any:
    """The values decide, since a query's columns have no declared type. Lists are JSON text, as in SQL."""
    import pyarrow as pa

    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        types = {"Boolean": pa.bool_(), "Integer": pa.int64(), "Real": pa.float64()}
        return pa.array(values, types.get(declared, pa.string()))
    if kinds == {bool}:
        return pa.array(values, pa.bool_())
    if kinds == {int} and declared != "Real":
        return pa.array(values, pa.int64() if max(value or 0 for value in values) < 2**63 else pa.uint64())
    if kinds <= {int, float}:
        return pa.array([value if value is None else float(value) for value in values], pa.float64())
    texts = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    return pa.array(texts, pa.string())


def of_reply(reply: Reply, frame: Frame) -> Any:
    import pyarrow as pa

    arrays = [_array([row[at] for row in reply.rows], declared) for at, (_, declared) in enumerate(reply.columns)]
    table = pa.table(arrays, names=[name for name, _ in reply.columns])
    if frame == "arrow":
        return table
    if frame == "polars":
        import polars

        return polars.from_arrow(table)
    import pandas as pd

    # NumPy would turn whole nanoseconds into floats wherever one of them is unknown.
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}
    result = table.to_pandas(types_mapper=exact.get)
    result.attrs["notes"] = reply.notes
    return result

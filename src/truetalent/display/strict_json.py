"""Facts as one JSON object, with null for what is infinite or unknown."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl


def as_json(value: Any) -> str:
    """Tables become lists of row objects, and named tuples objects."""
    if isinstance(value, pl.DataFrame):
        return value.with_columns(pl.col(pl.Binary).bin.encode("hex")).write_json()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(str(key))}: {as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_json, value)) + "]"
    return "null" if isinstance(value, float) and not math.isfinite(value) else json.dumps(value, default=str)

"""A synthetic table that R can build from the same arithmetic."""

import numpy as np
import pandas as pd

_ROW = np.arange(60)
_UTC = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(125 * _ROW, "h")
TABLE = pd.DataFrame(
    {
        "x": _ROW * 37 % 101 / 10,
        "z": np.cos(_ROW * 1.7) * 2 + 3,
        "w": 1 + _ROW % 4,
        "g": np.resize(["a", "b", "c"], 60),
        "t": _UTC.tz_convert("Europe/Berlin"),
    }
)
TABLE["y"] = np.sin(TABLE.x) + TABLE.z + np.cos(_ROW**2) / 2 + _ROW % 3 / 4

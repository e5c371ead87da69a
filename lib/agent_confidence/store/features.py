"""A method's features, as a safetensors file with the names of its rows and columns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import safe_open
from safetensors.numpy import save

from agent_confidence.store.files import FORMAT_VERSION, atomically, check_version


def write_features(path: Path, table: pd.DataFrame) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "episodes": list(table.index),
        "features": list(table.columns),
    }
    # One key, since safetensors writes several in no fixed order.
    content = save({"values": np.ascontiguousarray(table)}, {"header": json.dumps(header)})
    with atomically(path) as partial:
        partial.write_bytes(content)


def read_features(path: Path) -> pd.DataFrame:
    with safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["header"])
        check_version(path, header)
        index = pd.Index(header["episodes"], name="episode")
        return pd.DataFrame(file.get_tensor("values"), index, header["features"], copy=False)

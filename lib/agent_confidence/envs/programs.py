"""Finds the programs that the environments start."""

import os
import shutil
import sys
from pathlib import Path


def find_program(name: str) -> Path | None:
    """Look beside this Python first, where conda puts programs, and then on PATH."""
    folders = [str(Path(sys.executable).parent), *os.get_exec_path()]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return Path(found).absolute() if found else None

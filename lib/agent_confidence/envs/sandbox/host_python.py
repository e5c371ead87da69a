"""Lends the running Python to a box, as /usr/local/bin/python3, and nothing that lies beside it."""

import re
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

PREFIX = Path("/usr/local")


@cache
def python_mounts() -> dict[Path, Path]:
    """The interpreter, its standard library and their shared libraries, by place in the box."""
    base = Path(sys.base_prefix).resolve()
    executable = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    if base == Path("/usr"):
        return {PREFIX / "bin/python3": executable}
    library = Path(sysconfig.get_path("stdlib")).resolve()
    mounts = {PREFIX / "bin/python3": executable, PREFIX / sys.platlibdir / library.name: library}
    # This is what ldd does, for the interpreter and all its extension modules in one call.
    extensions = " ".join(f"./{module.name}" for module in library.glob("lib-dynload/*.so"))
    loaded = subprocess.run(
        [executable, "-ISc", ""],
        cwd=library / "lib-dynload" if extensions else None,
        env={"LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": extensions},
        capture_output=True,
        text=True,
    )
    for name, path in re.findall(r"(\S+) => (/.*) \(0x", loaded.stdout):
        if Path(path).resolve().is_relative_to(base):
            mounts[PREFIX / "lib" / name] = Path(path).resolve()
    return mounts


def python_options() -> list[str]:
    """bubblewrap's options for those mounts, with the installed packages hidden."""
    options = ["--tmpfs", str(PREFIX)]
    for inside, outside in python_mounts().items():
        options += ["--ro-bind", str(outside), str(inside)]
        if (outside / "site-packages").is_dir():
            packages = str(inside / "site-packages")
            options += ["--tmpfs", packages, "--remount-ro", packages]
    return [*options, "--remount-ro", str(PREFIX)]


def python_variables() -> dict[str, str]:
    """A Python with a shared libpython, such as pyenv's, looks for it where it was built."""
    shared = any(path.name.startswith("libpython") for path in python_mounts())
    return {"LD_LIBRARY_PATH": str(PREFIX / "lib")} if shared else {}

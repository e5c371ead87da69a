"""Where the notebooks, the built-in params files and the outputs are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries the notebooks and params inside the package; a checkout has them at its top.
_INSTALLED = (_PACKAGE / "shipped").is_dir()
ROOT = _PACKAGE / "shipped" if _INSTALLED else _PACKAGE.parents[1]
NOTEBOOKS = ROOT / "notebooks"
PARAMS = ROOT / "params"
# These two are in a checkout only.
REFERENCE = ROOT / "outputs" / "reference"
EXAMPLES = ROOT / "examples"


def default_output(params_file: Path) -> Path:
    """`outputs/NAME` in the checkout when working anywhere in it, else in the current folder."""
    here = Path.cwd()
    base = ROOT if not _INSTALLED and here.is_relative_to(ROOT) else here
    return base / "outputs" / params_file.stem

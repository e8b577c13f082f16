import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The window has these before it starts a thread.
LOADED_FIRST = {"analysis.names", "cli", "formats", "model", "model.kinds", "passes", "sparse", "targets"}


def test_a_package_that_is_loaded_late_is_imported_before_any_of_its_modules():
    """Python deadlocks if one thread imports a package while another starts on a module that the package imports."""
    sources = {path: path.read_text("utf-8") for top in ("core", "viewer") for path in (ROOT / top).rglob("*.py")}
    late, entered = [], []
    for init in (ROOT / "core/sparsescope").glob("*/**/__init__.py"):
        package = ".".join(init.parent.relative_to(ROOT / "core/sparsescope").parts)
        if package not in LOADED_FIRST and f"\nfrom sparsescope.{package}." in sources[init]:
            late.append(package)
            outside = (path for path in sources if init.parent not in path.parents)
            firsts = ((path, re.search(rf"from sparsescope\.{package}([. ])", sources[path])) for path in outside)
            entered += [path for path, first in firsts if first and first[1] == "."]
    assert "findings" in late
    assert entered == []

"""Run one job of the workflow, with the package that came with this file and not an installed one."""

import importlib.util
import sys
from pathlib import Path


def load_package() -> None:
    """Make `tapwood` mean that package. Its folder stays off the path: in a wheel's, other packages lie beside it."""
    root = Path(__file__).resolve().parent.parent
    start = (root / "src" / "tapwood" if (root / "src").is_dir() else root.parent) / "__init__.py"
    if getattr(sys.modules.get("tapwood"), "__file__", None) == str(start):
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == "tapwood"]:
        del sys.modules[name]
    spec = importlib.util.spec_from_file_location("tapwood", start)
    assert spec
    assert spec.loader
    sys.modules["tapwood"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["tapwood"])


if __name__ == "__main__":
    load_package()
    from tapwood.cli.signals import stopping_on_signals

    with stopping_on_signals():
        from tapwood.cli.job import main

        main(sys.argv[1:])

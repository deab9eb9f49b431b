"""Run one job of the workflow, with the package that lies beside this file and not an installed one."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "src"))
    from tapwood.cli.job import main

    main(sys.argv[1:])

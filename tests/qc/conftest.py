import json

import pytest
from builders import tapwood


@pytest.fixture
def qc(tmp_path):
    def run(reads, reference, *options):
        files = reads if isinstance(reads, list) else [reads]
        assert tapwood("qc", *files, "-r", reference, "--json", tmp_path / "qc.json", "-@", 1, *options) == 0
        return json.loads((tmp_path / "qc.json").read_text())

    return run

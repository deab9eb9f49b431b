import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_snakefile_and_the_manual_ask_for_the_snakemake_that_the_package_does():
    (version,) = re.findall(r'min_version\("(.*)"\)', (ROOT / "workflow/Snakefile").read_text())
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert any(name.startswith(f"snakemake>={version},<") for name in dependencies)
    assert f"version {version}" in (ROOT / "docs/reference/workflow.md").read_text()

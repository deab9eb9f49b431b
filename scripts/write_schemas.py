"""Write workflow/schemas from the settings, for editors and for Snakemake's catalog. A test keeps them current."""

from pathlib import Path
from typing import Any

import yaml

from tapwood.pipeline.schema import CONFIG, SHEET_ROW

FOLDER = Path(__file__).resolve().parent.parent / "workflow" / "schemas"
HEADER = "# Written by scripts/write_schemas.py. A key that is left empty counts as left out.\n"


def schemas() -> dict[Path, str]:
    """Return the text of each schema file, by its path."""
    found = {}
    for model in (CONFIG, SHEET_ROW):
        schema: dict[str, Any] = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | model.model_json_schema()
        schema["properties"] |= schema.pop("$defs", {})  # Each section is defined under its key's name.
        text = yaml.safe_dump(schema, sort_keys=False, default_flow_style=None, width=120)
        found[FOLDER / f"{model.__name__}.schema.yaml"] = HEADER + text
    return found


if __name__ == "__main__":
    for path, text in schemas().items():
        path.write_text(text, encoding="utf-8")

"""Keep a table on disk that outlives the run, however the run ends."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Journal:
    """A journal adds each change as a line of JSON at a file's end, so a change costs the same in any table.

    A later line overrides an earlier one. A line that a kill or a full disk cut short is passed over.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: dict[str, Any] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError):
                self._entries |= json.loads(line)

    def get(self, name: str) -> Any:
        """Return the name's last value, or None if it has none."""
        return self._entries.get(name)

    def update(self, entries: Mapping[str, Any]) -> None:
        """Append the entries. The line break comes first, so a line that was cut short cannot spoil this one."""
        self._entries |= entries
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            file.write(b"\n" + json.dumps(entries).encode())

"""The glob patterns of `--exclude`."""

import glob
import os
import re
from pathlib import Path


class Exclusion:
    """Matches a path or its parent, at any depth unless `pattern` starts with `./`, `../` or `/`."""

    def __init__(self, pattern: str, base_directory: Path) -> None:
        self._base_directory = base_directory
        if Path(pattern).is_absolute():
            pattern = os.path.relpath(pattern, base_directory)
        elif pattern.startswith(("./", "../")):
            pattern = os.path.normpath(pattern)
        else:
            pattern = f"**/{os.path.normpath(pattern)}"
        self._regex = re.compile(glob.translate(pattern, recursive=True, include_hidden=True))

    def matches(self, path: Path) -> bool:
        relative_path = Path(os.path.relpath(path, self._base_directory))
        candidates = (item for item in (relative_path, *relative_path.parents) if item.name not in ("", ".."))
        return any(self._regex.match(str(candidate)) for candidate in candidates)

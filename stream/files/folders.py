"""A folder of files that make one table, with columns in names such as `country=FR`."""

import re
from pathlib import Path
from urllib.parse import unquote

from ..errors import InputError

NULL = "__HIVE_DEFAULT_PARTITION__"


def files_in(folder: Path) -> list[str]:
    """A folder's data files by name, with 2 before 10. Names that begin with _ or . are no data."""
    if (folder / "_delta_log").exists() or any(folder.glob("metadata/*.metadata.json")):
        raise InputError(f"{folder}: this table keeps files of deleted rows too; export it first")
    found = [
        str(path)
        for path in folder.rglob("*")
        if path.is_file() and not any(part[0] in "_." for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise InputError(f"{folder}: this folder has no files")
    return sorted(found, key=lambda file: re.sub("[0-9]+", lambda n: n[0].zfill(20), file))


def partition_values(file: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in Path(file).parent.parts if "=" in part)
    return {unquote(key): None if value == NULL else unquote(value) for key, value in pairs}

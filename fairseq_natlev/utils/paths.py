"""Lists of paths on a command line."""

import os


def split_paths(text: str) -> list[str]:
    """`A:B` is two paths, unless the colon is part of a name that exists."""
    parts, paths = text.split(os.pathsep), []
    while parts:
        counts = range(len(parts), 1, -1)
        count = next((n for n in counts if os.path.exists(os.pathsep.join(parts[:n]))), 1)
        paths.append(os.pathsep.join(parts[:count]))
        parts = parts[count:]
    return paths

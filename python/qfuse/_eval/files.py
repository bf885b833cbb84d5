"""The files that the user names."""

import unicodedata
from pathlib import Path

from qfuse._errors import ArgumentError

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def read_text(path: Path) -> str:
    """Without what an editor or a system chooses: a byte-order mark, line endings, split accents and a blank end."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ArgumentError(f"--text is {path}, which cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ArgumentError(
            f"--text is {path}, which is not UTF-8: line {line} has byte {error.object[error.start]:#04x}; "
            "save it as UTF-8"
        ) from None
    if "\0" in text:
        raise ArgumentError(f"--text is {path}, which has NUL bytes, as UTF-16 and binary files do; save it as UTF-8")
    if not text.strip():
        raise ArgumentError(f"--text is {path}, which is empty or blank, but must hold text to score")
    return unicodedata.normalize("NFC", text).rstrip()


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise ArgumentError(f"--plot is {path}, but must end in {', '.join(_PLOT_SUFFIXES)}")
    # Only opening it finds all that can be wrong. A file that is there keeps its content.
    try:
        existed = path.exists()
        path.open("ab").close()
        if not existed:
            path.resolve().unlink()
    except OSError as error:
        raise ArgumentError(
            f"--plot is {path}, but must be a writable file in a folder that exists: {error.strerror}"
        ) from None

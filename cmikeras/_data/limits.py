"""The sizes beyond which `compare` refuses. docs/files.md lists them."""

from pathlib import Path

MAX_ATTRIBUTES = 6
MAX_CLASSES = 1000  # Of a label, and of all targets combined.
MAX_GROUPS = 1_000_000
MIN_CLASS_ROWS = 5
IMAGE_SIZES = (8, 512)
MAX_IMAGE_PIXELS = 64_000_000
MAX_VALUES_PER_ROW = 512 * 512 * 3
MAX_ARCHIVE_BYTES = 16_000_000_000
MAX_TABLE_BYTES = 500_000_000
MAX_LINE_BYTES = 5_000_000
MAX_PACKING = 100  # Real workbooks unpack to 5 to 30 times their size.
MAX_ROWS = 10_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 250_000_000
MAX_CATEGORIES = 10_000
MAX_TEXT_CHARACTERS = 100_000
_HARMLESS_BYTES = 4_000_000


def check_table(
    source: str, *, size: int = 0, rows: int = 0, columns: int = 0, line: int = 0
) -> None:
    for what, count, limit in (
        ("bytes, once unpacked", size, MAX_TABLE_BYTES),
        ("bytes in a line", line, MAX_LINE_BYTES),
        ("rows", rows, MAX_ROWS),
        ("columns", columns, MAX_COLUMNS),
        ("cells", rows * columns, MAX_CELLS),
    ):
        if count > limit:
            raise ValueError(
                f"{source} is over the limit for a table, {limit:,} {what}. Received: at least "
                f"{count:,}. Save the features as .npy, or use a part of the table."
            )


def check_packing(path: Path, unpacked: int) -> None:
    """For archives whose parts are parsed whole, which takes far more memory than their bytes."""
    size = path.stat().st_size
    if unpacked > max(_HARMLESS_BYTES, MAX_PACKING * size):
        raise ValueError(
            f"{path} is over the limit for an archive, {MAX_PACKING} times its size once "
            f"unpacked. Received: {size:,} bytes that unpack to {unpacked:,}. Save it again."
        )

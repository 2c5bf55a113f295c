"""The sizes beyond which `compare` refuses. docs/compare.md lists them."""

MAX_ATTRIBUTES = 6
MAX_CLASSES = 50
MAX_GROUPS = 256
MIN_CLASS_ROWS = 5
MIN_GROUP_ROWS = 5  # With fewer validation or test rows, a group's accuracy is unknown.
MIN_COMPLETE_ROWS = 20  # Fewer rows with every label can be neither balanced nor divided.
IMAGE_SIZES = (8, 512)
MAX_IMAGE_PIXELS = 64_000_000
MAX_VALUES_PER_ROW = 512 * 512 * 3
MAX_TABLE_BYTES = 200_000_000

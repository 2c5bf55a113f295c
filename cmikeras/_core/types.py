"""One name for each kind of value that has no better static type."""

import os
from typing import Any, TypeAlias

Tensor: TypeAlias = Any  # Of whichever backend Keras runs on.
ArrayLike: TypeAlias = Any  # An array, a list, a column, or a stand-in that reads rows on demand.
Inputs: TypeAlias = Any  # What an encoder takes: one array or tensor, or a nest of them.
Batches: TypeAlias = Any  # A `tf.data.Dataset`, `PyDataset`, `DataLoader` or generator.
Shape: TypeAlias = Any  # A tuple of sizes and `None`, or a nest of them.
Config: TypeAlias = dict[str, Any]
FilePath: TypeAlias = str | os.PathLike[str]
Outputs: TypeAlias = dict[str, Any]  # For each label an array of logits, `(rows, classes)`.

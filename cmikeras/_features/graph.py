"""Lookups in TensorFlow operations, which a SavedModel can hold."""

from collections.abc import Callable, Mapping

from cmikeras._core.types import Tensor

Step = Callable[[Tensor], Tensor]

_UNCHANGED = "SAME"  # No replacement is in capitals.


class Graph:
    def __init__(self) -> None:
        self.resources: list[object] = []  # The tables and models that the SavedModel must track.
        self._translations: dict[tuple, Step] = {}

    def lookup(self, pairs: Mapping[str, object], default: object) -> Step:
        import tensorflow as tf

        pairs = pairs or {"": default}
        initializer = tf.lookup.KeyValueTensorInitializer(list(pairs), list(pairs.values()))
        table = tf.lookup.StaticHashTable(initializer, default)
        self.resources.append(table)
        return table.lookup

    def translation(self, table: Callable[..., Mapping[int, str]], *arguments: object) -> Step:
        """`str.translate` by `table(*arguments)`, which all columns share."""
        import tensorflow as tf

        key = (table, *arguments)
        if key not in self._translations:
            pairs = {chr(code): text for code, text in table(*arguments).items()}
            self._translations[key] = self.lookup(pairs, _UNCHANGED)

        def translate(cells: Tensor) -> Tensor:
            signs = tf.strings.unicode_split(cells, "UTF-8")
            found = self._translations[key](signs.values)
            replaced = tf.where(found == _UNCHANGED, signs.values, found)
            return tf.strings.reduce_join(signs.with_values(replaced), axis=1)

        return translate

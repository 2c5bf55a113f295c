"""The preprocessor's steps in TensorFlow operations, so that a SavedModel can hold them."""

import unicodedata
from collections.abc import Callable, Mapping

import tensorflow as tf

from cmikeras._core.types import Tensor
from cmikeras._inputs import words
from cmikeras._inputs.preprocessor import Feature, Preprocessor, calendar
from cmikeras._inputs.pretrained import MAX_TOKENS, TextModel

_ISO_DATE = r"(\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?"
_UNCHANGED = "SAME"  # No replacement is in capitals.


class ServingInputs:
    """Turns a dict of raw columns into the matrix that `Preprocessor.transform` gives."""

    def __init__(self, preprocessor: Preprocessor) -> None:
        self.resources: list[object] = []  # The tables and models that the SavedModel must track.
        self._steps = {
            each.column.name: self._step(each, preprocessor.text_model)
            for each in preprocessor.features
        }

    def __call__(self, columns: Mapping[str, Tensor]) -> Tensor:
        parts = [tf.cast(step(columns[name]), "float32") for name, step in self._steps.items()]
        return tf.concat(parts, axis=1)

    def _step(self, feature: Feature, text_model: TextModel | None) -> Callable[[Tensor], Tensor]:
        kind = feature.column.kind
        if kind == "category":
            return self._category(feature)
        if kind == "text":
            steps = [*([self._embedding(text_model)] if text_model else []), self._terms(feature)]
            return lambda cells: tf.concat([tf.cast(step(cells), "float32") for step in steps], 1)

        def numbers(cells: Tensor) -> Tensor:
            values = _days(cells) if kind == "date" else tf.cast(cells, "float64")
            gaps = tf.math.is_nan(values)
            values = tf.where(gaps, tf.constant(feature.fill, "float64"), values)
            parts = calendar(values) if kind == "date" else [values]
            return tf.stack(parts + [tf.cast(gaps, "float64")] * feature.flags_gaps, axis=1)

        return numbers

    def _category(self, feature: Feature) -> Callable[[Tensor], Tensor]:
        verbatim = feature.column.format == "verbatim"
        keys = [
            each if verbatim else unicodedata.normalize("NFKD", each) for each in feature.vocabulary
        ]
        numbers = self._lookup({key: number for number, key in enumerate(keys, 1)}, 0)
        translate = None if verbatim else self._translation(words.letter_table())

        def step(cells: Tensor) -> Tensor:
            if translate:
                cells = tf.strings.regex_replace(translate(cells), " +", " ")
            return numbers(tf.strings.strip(cells))[:, None]

        return step

    def _terms(self, feature: Feature) -> Callable[[Tensor], Tensor]:
        translate, width = self._translation(words.word_table()), feature.width - feature.embedded
        numbers = self._lookup(
            {
                " ".join(term.split()[::order]): number
                for number, term in enumerate(feature.vocabulary, 1)
                for order in (1, -1)
            },
            0,
        )

        def step(cells: Tensor) -> Tensor:
            found = tf.strings.split(translate(cells)).to_tensor(words.STOP)
            clause = tf.cumsum(tf.cast(found == words.STOP, "int32"), axis=1)
            terms = [tf.zeros((tf.shape(cells)[0], width), "int32"), numbers(found)]
            for gap in range(1, words.REACH + 1):
                pairs = numbers(found[:, :-gap] + " " + found[:, gap:])
                terms.append(tf.where(clause[:, :-gap] == clause[:, gap:], pairs, 0))
            ordered = tf.sort(tf.concat(terms, axis=1), direction="DESCENDING")
            distinct = tf.where(ordered == tf.roll(ordered, 1, axis=1), 0, ordered)
            return tf.math.top_k(distinct, width).values

        return step

    def _embedding(self, text_model: TextModel) -> Callable[[Tensor], Tensor]:
        text_model.tokenizer([""])  # Only a call builds it.
        self.resources += [text_model.tokenizer, text_model.frozen.model]

        def step(cells: Tensor) -> Tensor:
            marks = [tf.constant([each], "int32") for each in text_model.marks]
            before, after = (tf.tile(each, [tf.shape(cells)[0], 1]) for each in marks)
            tokens = tf.cast(text_model.tokenizer(cells), "int32")[:, : MAX_TOKENS - 2]
            padded = tf.concat([before, tokens, after], axis=1).to_tensor(-1)
            return text_model.frozen.model(padded, training=False)

        return step

    def _translation(self, table: Mapping[int, str]) -> Callable[[Tensor], Tensor]:
        """`str.translate`."""
        replacements = self._lookup({chr(code): text for code, text in table.items()}, _UNCHANGED)

        def translate(cells: Tensor) -> Tensor:
            signs = tf.strings.unicode_split(cells, "UTF-8")
            found = replacements(signs.values)
            return tf.strings.reduce_join(
                signs.with_values(tf.where(found == _UNCHANGED, signs.values, found)), axis=1
            )

        return translate

    def _lookup(self, pairs: Mapping[str, object], default: object) -> Callable[[Tensor], Tensor]:
        pairs = pairs or {"": default}
        initializer = tf.lookup.KeyValueTensorInitializer(list(pairs), list(pairs.values()))
        self.resources.append(table := tf.lookup.StaticHashTable(initializer, default))
        return table.lookup


def _days(cells: Tensor) -> Tensor:
    """Days since 1970 from ISO dates, and NaN from empty strings."""
    message = "A date must read 2025-01-31 or 2025-01-31 14:30:00, or be empty for a gap."
    is_date = tf.strings.regex_full_match(cells, _ISO_DATE)
    with tf.control_dependencies([tf.debugging.assert_equal(is_date, True, message)]):
        year, month, day, hour, minute, second = (
            tf.strings.to_number("0" + tf.strings.substr(cells + " " * 19, start, size), "float64")
            for start, size in ((0, 4), (5, 2), (8, 2), (11, 2), (14, 2), (17, 2))
        )
    # In a year that starts in March the leap day comes last, and five months have 153 days.
    year, month = year + (month - 3) // 12, (month - 3) % 12
    days = (
        365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719469
    )
    seconds = days * 86400 + hour * 3600 + minute * 60 + second
    return tf.where(cells == "", tf.constant(float("nan"), "float64"), seconds / 86400)

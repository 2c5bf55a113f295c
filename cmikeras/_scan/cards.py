"""What the report shows of one finding: its link to the target, the failures, and examples."""

import dataclasses

import numpy as np

from cmikeras._data.limits import MIN_GROUP_ROWS
from cmikeras._data.task import Task
from cmikeras._findings import terms
from cmikeras._findings.examples import Example, Gallery
from cmikeras._scan.predictions import Predictions
from cmikeras._scan.ranking import Finding
from cmikeras.evaluation._stake import pair_counts

_LEVELS = 12
_FAILURES = 2
_PICTURES, _TEXTS = 9, 3


@dataclasses.dataclass(frozen=True)
class Group:
    """The rows of one class at one level. `miss` is the share guessed wrong, or the mean error."""

    target: str
    level: str
    rows: int
    share: float  # Of the level's rows.
    usual_share: float  # Of all rows, for that class.
    miss: float
    other_miss: float  # In the rest of the class.
    examples: list[Example] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Card:
    finding: Finding
    levels: list[list[Group]]  # The largest levels, each with a group for every class.
    hidden_levels: int
    link: Group  # The group that the link swells most.
    failures: list[Group]
    looks: dict[str, list[Example]]  # Pictures of each level.


def make_card(finding: Finding, task: Task, found: Predictions, gallery: Gallery) -> Card:
    candidate = finding.candidate
    rows = finding.rows[candidate.codes[finding.rows] >= 0]
    target, codes = found.codes[rows], candidate.codes[rows]
    counts = pair_counts(target, codes)
    cells = np.ravel_multi_index((target, codes), counts.shape)
    sums = np.bincount(cells, found.misses[rows], counts.size).reshape(counts.shape)
    sizes, level_sizes = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
    misses = sums / counts.clip(1)
    other_misses = (sums.sum(axis=1, keepdims=True) - sums) / (sizes - counts).clip(1)
    classes = next(iter(task.groups.classes.values()))
    shown = _focus(task, finding)
    count = _PICTURES if gallery.has_pictures else _TEXTS

    def examples(chosen: np.ndarray) -> list[Example]:
        return [gallery.example(int(row), **shown) for row in chosen[:count]]

    def group(cell: int, chosen: np.ndarray) -> Group:
        at = np.unravel_index(cell, counts.shape)
        share, usual = counts[at] / max(level_sizes[at[1]], 1), sizes[at[0], 0] / len(rows)
        names = (classes[at[0]], candidate.levels[at[1]])
        figures = (share, usual, misses[at], other_misses[at])
        return Group(*names, int(counts[at]), *figures, examples(chosen))

    def worst_first(cell: int) -> np.ndarray:
        inside = cells == cell
        order = np.argsort(merits[inside], kind="stable")
        return rows[inside][order][found.misses[rows[inside][order]] > 0]

    merits, shuffled = found.merits(rows), np.random.default_rng(0).permutation(len(rows))
    # Both in standard errors, roughly, so that a handful of rows cannot come first.
    expected = sizes * level_sizes / len(rows)
    swelling = (counts - expected) / np.sqrt(expected.clip(1))
    smaller = np.minimum(counts, sizes - counts)
    shortfall = misses - other_misses - found.misses[rows].std() * 2 / np.sqrt(smaller.clip(1))
    failing = (misses > other_misses) & (smaller >= MIN_GROUP_ROWS)
    failed = [cell for cell in np.argsort(-shortfall, axis=None) if failing.flat[cell]][:_FAILURES]

    largest = np.sort(np.argsort(-level_sizes, kind="stable")[:_LEVELS])
    largest = largest[level_sizes[largest] > 0]
    numbers = np.arange(counts.size).reshape(counts.shape)
    link = int(swelling.argmax())
    if candidate.kind == "term" and counts.shape[1] == 2:  # Where it is, not where it is absent.
        link = numbers[swelling[:, 1].argmax(), 1]
    looks = {
        candidate.levels[level]: examples(rows[shuffled][codes[shuffled] == level])
        for level in (largest if gallery.has_pictures else ())
    }
    typical = rows[shuffled][cells[shuffled] == link]
    return Card(
        finding,
        [[group(cell, rows[:0]) for cell in numbers[:, level]] for level in largest],
        int(np.count_nonzero(level_sizes)) - len(largest),
        group(link, typical if terms.text_columns(task) else rows[:0]),
        [group(cell, worst_first(cell)) for cell in failed],
        looks,
    )


def _focus(task: Task, finding: Finding) -> dict[str, str]:
    """The column to show in an example, and the term to mark there."""
    name, kind = finding.candidate.name, finding.candidate.kind
    if kind == "term":
        term, column = terms.split_name(task, name)
        return {"column": column, "term": term}
    return {"column": name.removeprefix(terms.LENGTH) if kind == "length" else name}

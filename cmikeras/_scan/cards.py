"""What the report shows of one finding: its link to the target, the failures, and examples."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from cmikeras._data.rows import Subset, whole
from cmikeras._data.task import Task
from cmikeras._findings import terms
from cmikeras._findings.candidate import target_levels
from cmikeras._findings.examples import Example, Gallery
from cmikeras._scan.ranking import Finding, Scored
from cmikeras.evaluation._heat_maps import heat_maps
from cmikeras.evaluation._stake import pair_counts

_LEVELS = 12
_FAILURES, _MIN_GROUP_ROWS = 2, 5
_HEATED_GROUPS, _HEATED = 8, 4  # And the pictures of each, which cost 82 predictions apiece.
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
    levels: list[list[Group]]  # The largest levels, each with a group for every class.
    hidden_levels: int
    link: Group  # The group that the link swells most.
    failures: list[Group]
    looks: dict[str, list[Example]]  # Pictures of each level.


def make_card(finding: Finding, task: Task, found: Scored, gallery: Gallery) -> Card | None:
    candidate = finding.candidate
    rows = finding.rows[candidate.codes[finding.rows] >= 0]
    if not rows.size:
        return None
    target, codes = found.codes[rows], candidate.codes[rows]
    counts = pair_counts(target, codes)
    cells = np.ravel_multi_index((target, codes), counts.shape)
    sums = np.bincount(cells, found.misses[rows], counts.size).reshape(counts.shape)
    sizes, level_sizes = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
    misses = sums / counts.clip(1)
    other_misses = (sums.sum(axis=1, keepdims=True) - sums) / (sizes - counts).clip(1)
    classes = target_levels(task)
    count = _PICTURES if gallery.has_pictures else _TEXTS

    def examples(chosen: np.ndarray) -> list[Example]:
        return [gallery.example(int(row), **_focus(task, finding, row)) for row in chosen[:count]]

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
    failing = (misses > other_misses) & (smaller >= _MIN_GROUP_ROWS)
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
        [[group(cell, rows[:0]) for cell in numbers[:, level]] for level in largest],
        int(np.count_nonzero(level_sizes)) - len(largest),
        group(link, typical if candidate.kind in ("term", "terms", "length") else rows[:0]),
        [group(cell, worst_first(cell)) for cell in failed],
        looks,
    )


def heat_cards(
    model: Any, finding: Finding, task: Task, found: Scored, gallery: Gallery
) -> dict[str, list[Example]]:
    """Pictures with their heat, for the largest groups of a flagged finding or else each class."""
    candidate, rows = finding.candidate, np.random.default_rng(0).permutation(finding.rows)
    levels = candidate.codes[rows] if finding.flagged else np.zeros(len(rows), int)
    groups = pd.DataFrame({"level": levels, "class": found.codes[rows]}).groupby(["level", "class"])
    largest = groups.size().drop(-1, errors="ignore").nlargest(_HEATED_GROUPS).sort_index()
    target, shown = next(iter(task.targets)), {}
    for level, code in largest.index:
        some = rows[groups.indices[level, code][:_HEATED]]
        maps = heat_maps(model, whole(Subset(task.inputs.x, some)), target=target)
        title = f"{target}: {target_levels(task)[code]}"
        if finding.flagged:
            title += f", {candidate.name}: {candidate.levels[level]}"
        shown[title] = [
            gallery.example(row, heat=each) for row, each in zip(some, maps, strict=True)
        ]
    return shown


def _focus(task: Task, finding: Finding, row: int) -> dict[str, Any]:
    """The column that an example may show, and the term to mark there."""
    candidate = finding.candidate
    if candidate.kind == "term":
        term, column = terms.split_name(task, candidate.name)
        return {"column": column, "term": term}
    if candidate.kind == "terms":
        return {"term": candidate.levels[candidate.codes[row]]}
    if candidate.kind == "clusters":
        return {}
    return {
        "column": candidate.name.removeprefix(terms.LENGTH) if candidate.kind == "length" else ""
    }

"""The labels of some rows with their roles, and how they go together."""

import dataclasses
import functools
import itertools
import math

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.cluster import KMeans

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import Groups, group_counts, is_complete, select
from cmikeras._core.runs import fingerprint
from cmikeras.evaluation._mixes import rake
from cmikeras.evaluation._stake import pair_counts

MIN_GROUP_ROWS = 5  # With fewer scored rows, a group's accuracy is unknown.
MIN_COMPLETE_ROWS = 20  # Fewer rows with every label can be neither balanced nor divided.
SMALL_GROUP = 30
POOLS = 4
_LINK_LEVEL = 0.01
_RARE_LEVEL = 10  # Rows.
_MAX_GROUPS = 256  # More are pooled, whatever their size.
_MAX_CELLS = 1024  # Classes times pools, which bound the time of a fit.
_LEVELS_FOR_NUMBERS, _POOLS_FOR_NUMBERS = 32, 16


@dataclasses.dataclass(frozen=True)
class Labelling:
    """`groups` holds every label as classes, the targets first. For numbers those are ranges."""

    groups: Groups
    targets: list[str]
    numbers: Labels = dataclasses.field(default_factory=dict)
    subjects: np.ndarray | None = None  # Rows that share one are not independent.

    def __len__(self) -> int:
        return len(self.groups.numbers)

    @property
    def nuisances(self) -> list[str]:
        return [name for name in self.groups.labels if name not in self.targets]

    @property
    def is_numeric(self) -> bool:
        return self.targets[0] in self.numbers

    @property
    def has_target(self) -> np.ndarray:
        return np.any([self.groups.labels[name] >= 0 for name in self.targets], axis=0)

    @property
    def counts(self) -> np.ndarray:
        return group_counts(self.groups.labels, self.groups.sizes)

    @property
    def has_groups(self) -> bool:
        """Whether enough rows hold every label to tell groups apart."""
        is_whole = is_complete(self.groups.labels).all()
        return bool(is_whole or np.sum(self.counts >= MIN_GROUP_ROWS) >= 2)

    @property
    def shows_mix(self) -> bool:
        """Whether enough rows hold every label to show how those occur together."""
        return bool(self.counts.sum() >= min(MIN_COMPLETE_ROWS, len(self)))

    @property
    def digest(self) -> str:
        arrays = [*self.groups.labels.values(), *self.numbers.values()]
        arrays += [] if self.subjects is None else [self.subjects]
        return fingerprint(*arrays, np.array(len(self.targets)))

    def at(self, rows: np.ndarray) -> "Labelling":
        groups = Groups(self.groups.at(rows), self.groups.classes)
        subjects = None if self.subjects is None else self.subjects[rows]
        return Labelling(groups, self.targets, select(self.numbers, rows), subjects)

    def only(self, names: list[str]) -> "Labelling":
        """With these labels alone."""
        labels = {name: self.groups.labels[name] for name in names}
        classes = {name: self.groups.classes[name] for name in names}
        numbers = {name: each for name, each in self.numbers.items() if name in names}
        targets = [name for name in self.targets if name in names]
        return Labelling(Groups(labels, classes), targets, numbers, self.subjects)

    def frequencies(self, name: str) -> np.ndarray:
        """The shares of one label's classes. None is quite 0."""
        counts = group_counts(self.groups.labels, {name: self.groups.sizes[name]}) + 1e-9
        return counts / counts.sum()

    def mix(self, links: "Labelling | None" = None) -> np.ndarray:
        """The groups' shares, with an axis for each label.

        All rows give the classes' frequencies. Those with every label, here or among `links`,
        show how the labels go together.
        """
        counts = (self if links is None else links).counts.reshape(*self.groups.sizes.values())
        marginals = [self.frequencies(name) for name in self.groups.labels]
        return rake(counts if counts.any() else np.ones(counts.shape), marginals)

    @functools.cached_property
    def is_linked(self) -> bool:
        """Whether a target goes together with another label beyond chance."""
        pairs = list(itertools.combinations(self.groups.labels.items(), 2))
        for (name, first), (_, second) in pairs:
            counts = pair_counts(first, second)
            counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
            if name not in self.targets or min(counts.shape) < 2:
                continue
            if stats.chi2_contingency(counts).pvalue < _LINK_LEVEL / len(pairs):
                return True
        return False

    def crossed(self) -> tuple[np.ndarray, list[str]]:
        """Each row's combination of the nuisances, or -1, and the names of those that occur."""
        labels = self.only(self.nuisances).groups.labels
        if not labels:
            return np.zeros(len(self), int), ["all rows"]
        table, codes = pd.DataFrame(labels), np.full(len(self), -1)
        complete = is_complete(labels)
        codes[complete], found = pd.MultiIndex.from_frame(table[complete]).factorize(sort=True)
        classes = self.groups.classes
        return codes, [
            ", ".join(f"{name}: {classes[name][at]}" for name, at in zip(labels, each, strict=True))
            for each in found
        ]

    def simplified(self) -> "Labelling":
        """With groups that can be measured: many levels are pooled, and rare ones are gaps."""
        sizes = self.groups.sizes
        levels = math.prod(sizes[name] for name in self.nuisances)
        classes = math.prod(sizes[name] for name in self.targets)
        if self.is_numeric:
            most, is_needed = _POOLS_FOR_NUMBERS, levels > _LEVELS_FOR_NUMBERS
        else:
            most = max(2, min(max(POOLS, classes), _MAX_CELLS // classes))
            is_needed = levels * classes > _MAX_GROUPS or self.counts.min() < SMALL_GROUP
        found = self.pooled(most) if is_needed and levels > most else self
        return found._without_rare_levels()

    def pooled(self, most: int, *, levels_a_pool: int = 1) -> "Labelling":
        """With one nuisance, whose classes are at most so many pools of the nuisances' levels.

        Levels with the same shares of the target's classes have the same link to it, so pooling
        them keeps what a model could lean on. It looks at the labels alone.
        """
        codes, names = self.crossed()
        if not names:
            return self
        profiles, rows = self._profiles(codes, len(names))
        order = np.lexsort([rows, *profiles.T])  # So that the levels' spelling does not matter.
        pools = np.zeros(len(names), int)
        for count in range(min(most, len(np.unique(profiles, axis=0))), 1, -1):
            means = KMeans(count, n_init=3, random_state=0)
            means.fit(profiles[order], sample_weight=rows[order] + 1e-9)
            ranks = np.argsort(np.argsort(means.cluster_centers_[:, -1]))
            pools[order] = ranks[means.labels_]
            found = self._with_pools(codes, pools)
            is_measurable = not 2 < count <= POOLS or found.counts.min() >= SMALL_GROUP
            if is_measurable and np.bincount(pools).min() >= levels_a_pool:
                return found
        return self.only(self.targets)

    def _profiles(self, codes: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
        """Each level's shares of the targets' classes, pulled toward all rows', and its rows."""
        parts = []
        for name in self.targets:
            classes = self.groups.labels[name]
            both = (classes >= 0) & (codes >= 0)
            pairs = np.ones(both.sum()), (codes[both], classes[both])
            counts = sparse.coo_array(pairs, (levels, self.groups.sizes[name])).toarray()
            counts += _RARE_LEVEL * self.frequencies(name)
            parts.append(counts / counts.sum(axis=1, keepdims=True))
        return np.hstack(parts), np.bincount(codes[codes >= 0], minlength=levels)

    def _with_pools(self, codes: np.ndarray, pools: np.ndarray) -> "Labelling":
        sizes = enumerate(np.bincount(pools).tolist(), 1)
        names = [f"pool {at} ({size} level{'s' * (size != 1)})" for at, size in sizes]
        name = " and ".join(self.nuisances)
        return self.only(self.targets)._with(name, np.append(pools, -1)[codes], names)

    def _with(self, name: str, codes: np.ndarray, classes: list[str]) -> "Labelling":
        groups = Groups(self.groups.labels | {name: codes}, self.groups.classes | {name: classes})
        return dataclasses.replace(self, groups=groups)

    def _without_rare_levels(self) -> "Labelling":
        found = self
        for name in self.nuisances:
            codes, classes = self.groups.labels[name], self.groups.classes[name]
            counts = np.bincount(codes[codes >= 0], minlength=len(classes))
            kept = counts >= np.clip(np.sort(counts)[-2:].min(), 1, _RARE_LEVEL)  # Two stay.
            places = np.append(np.where(kept, kept.cumsum() - 1, -1), -1)
            found = found._with(name, places[codes], list(itertools.compress(classes, kept)))
        return found

"""What `predict(mix=)` and `monitor` need of a run. It is a member of the model's archive.

It holds means over groups of held-out rows and never a row, so its size is set by the groups.
"""

import dataclasses
import io
import json
import math
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cmikeras._core.attributes import Labels
from cmikeras._core.calibration import Calibration, Logits
from cmikeras._core.groups import Sizes, group_labels, select
from cmikeras._core.prior import class_log_probabilities
from cmikeras._core.types import Config
from cmikeras.estimators._network import Heads
from cmikeras.evaluation._folds import at_most
from cmikeras.evaluation._mix_check import Looks, groups_differ, in_crowds
from cmikeras.evaluation._scorer import GroupScores, hits

FORMAT = 3
_MEMBER = "calibration.npz"
_MAX_CELLS, _ROWS_A_GROUP = 1_000_000, (20, 5000)  # Rows times groups bound the time of a fit.
_RANDOM_PRIORS = 14


class Rows(NamedTuple):
    """Held-out rows, as the heads see them."""

    logits: Logits  # Of every head.
    group: np.ndarray  # -1 for a row that lacks a label.
    decisions: Labels  # The model's own class for each target.
    subjects: np.ndarray | None = None

    def at(self, rows: np.ndarray) -> "Rows":
        subjects = None if self.subjects is None else self.subjects[rows]
        logits, decisions = select(self.logits, rows), select(self.decisions, rows)
        return Rows(logits, self.group[rows], decisions, subjects)

    def scores(self, sizes: Sizes, decisions: list[Labels]) -> GroupScores:
        right = hits(select(group_labels(sizes), self.group), decisions)
        return GroupScores(self.group, right, math.prod(sizes.values()), subjects=self.subjects)


class Accuracies(NamedTuple):
    """The targets' mean accuracy in each group. It is NaN where the rows were no crowd."""

    rows: np.ndarray  # How many independent rows a group's are worth.
    own: np.ndarray  # Of the model's own decisions.
    priors: np.ndarray  # `(priors, groups)`. The first is the training mix, the second even.
    adapted: np.ndarray  # `(priors, groups)`: of the likeliest classes under each.


@dataclasses.dataclass(frozen=True)
class Reference:
    """The heads of all labels, their calibration, and a summary of held-out rows."""

    heads: Heads  # On the layer "encoder", in the order of the groups' axes.
    calibration: Calibration
    training_mix: np.ndarray
    looks: Looks
    accuracies: Accuracies
    refuted: bool  # Whether the groups already looked different in the test rows.

    @property
    def sizes(self) -> dict[str, int]:
        return _sizes(self.heads)

    @classmethod
    def of(
        cls,
        heads: Heads,
        calibration: Calibration,
        training_mix: np.ndarray,
        rows: Rows,
        test: Rows | None = None,
    ) -> "Reference":
        """Sum up held-out `rows`. If they chose the model, `test` rows give the accuracies."""
        sizes, training_mix = _sizes(heads), training_mix.ravel()
        given = [rows] if test is None else [rows, test]
        parts = [each.at(enough_rows(each.group, sizes)) for each in given]
        parts = [each for each in parts if len(each.group)]
        even = [calibration.posteriors(each.logits, sizes) for each in parts]
        scores = [each.scores(sizes, [each.decisions]) for each in parts]
        rows = parts[0]
        return cls(
            heads,
            calibration,
            training_mix,
            Looks.of(rows.group, rows.subjects, centred(rows.logits, sizes), even[0]),
            _accuracies(calibration, sizes, training_mix, parts[-1]),
            len(parts) > 1 and groups_differ(scores, even),
        )

    def under(self, logits: Logits, prior: np.ndarray) -> Logits:
        """Each label's log probabilities where the groups have these shares."""
        return _under(self.calibration, self.sizes, logits, prior)

    def add_to(self, path: Path) -> None:
        kernels, biases = zip(*self.heads.values(), strict=True)
        arrays: Config = {
            f"{part}_{field}": array
            for part, summary in (("looks", self.looks), ("accuracies", self.accuracies))
            for field, array in summary._asdict().items()
        }
        with zipfile.ZipFile(path, "a") as archive, archive.open(_MEMBER, "w") as member:
            np.savez(
                member,
                format=FORMAT,
                names=list(self.sizes),
                sizes=list(self.sizes.values()),
                kernel=np.hstack(kernels).astype("float32"),
                bias=np.hstack(biases).astype("float32"),
                matrix=self.calibration.matrix,
                biases=self.calibration.biases,
                training_mix=self.training_mix,
                refuted=self.refuted,
                **arrays,
            )

    @classmethod
    def read(cls, path: Path) -> "Reference":
        with zipfile.ZipFile(path) as archive:
            if _MEMBER not in archive.namelist():
                raise ValueError(
                    "`model` must hold a calibration to tell one mix of groups from another. "
                    f"Received: {path}, which has none. An earlier release wrote it, its groups "
                    "are too many, or too few held-out rows had every label. Run `compare` again, "
                    "with about 100 fully labelled rows of each group."
                )
            try:
                found = dict(np.load(io.BytesIO(archive.read(_MEMBER))))
                if found["format"] <= FORMAT:
                    return cls._from_arrays(found, archive)
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
                raise ValueError(
                    f"The calibration in {path} is damaged. Run `compare` again."
                ) from error
        raise ValueError(f"The calibration in {path} is from a later cmikeras. Upgrade.")

    @classmethod
    def _from_arrays(cls, found: Config, archive: zipfile.ZipFile) -> "Reference":
        kernels, biases = _by_label(found, "kernel"), _by_label(found, "bias")
        heads = {name: [kernel, biases[name]] for name, kernel in kernels.items()}
        model = heads, Calibration(found["matrix"], found["biases"]), found["training_mix"]
        if found["format"] < 3:
            targets = list(json.loads(archive.read("cmikeras.json"))["classes"])
            rows, test = (_stored_rows(found, part, targets) for part in ("validation", "test"))
            return cls.of(*model, rows, test)
        looks = Looks(*(found[f"looks_{field}"] for field in Looks._fields))
        accuracies = Accuracies(*(found[f"accuracies_{field}"] for field in Accuracies._fields))
        return cls(*model, looks, accuracies, bool(found["refuted"]))


def enough_rows(group: np.ndarray, sizes: Sizes) -> np.ndarray:
    """Those that a calibration is fitted on."""
    most = np.clip(_MAX_CELLS // math.prod(sizes.values()) ** 2, *_ROWS_A_GROUP)
    return at_most(int(most), group)


def centred(logits: Logits, sizes: Sizes) -> np.ndarray:
    """All labels' logits side by side, without the constant that means nothing in each."""
    parts = [logits[name] - logits[name].mean(axis=1, keepdims=True) for name in sizes]
    return np.hstack(parts).astype(float)


def likeliest(logits: Logits, targets: list[str]) -> Labels:
    return {name: logits[name].argmax(axis=1) for name in targets}


def _sizes(heads: Heads) -> dict[str, int]:
    return {name: len(bias) for name, (_, bias) in heads.items()}


def _under(calibration: Calibration, sizes: Sizes, logits: Logits, prior: np.ndarray) -> Logits:
    return class_log_probabilities(calibration.scores(logits, sizes, prior), sizes)


def _accuracies(
    calibration: Calibration, sizes: Sizes, training_mix: np.ndarray, rows: Rows
) -> Accuracies:
    """The priors are spread out, so that one of them is near any mix of a few groups."""
    even, targets = np.ones_like(training_mix), list(rows.decisions)
    drawn = np.random.default_rng(0).dirichlet(even, _RANDOM_PRIORS)
    priors = np.vstack([training_mix, even / len(even), drawn])
    adapted = [likeliest(_under(calibration, sizes, rows.logits, p), targets) for p in priors]
    scores = rows.scores(sizes, [rows.decisions, *adapted])
    right = scores.right.mean(axis=1)  # (decisions, rows)
    crowd = np.isin(np.arange(len(even)), rows.group[in_crowds(rows.group, rows.subjects)])
    means = np.where(crowd, scores.means(right), np.nan)
    worth = crowd * scores.count / scores.design_effect(right[0])
    return Accuracies(worth, means[0], priors, means[1:])


def _by_label(found: Config, key: str) -> dict[str, np.ndarray]:
    parts = np.split(found[key], np.cumsum(found["sizes"])[:-1], axis=-1)
    return dict(zip(found["names"].tolist(), parts, strict=True))


def _stored_rows(found: Config, part: str, targets: list[str]) -> Rows:
    """The first two formats hold the rows themselves, and the first lacks their decisions."""
    logits, subjects = _by_label(found, f"{part}_logits"), found[f"{part}_subjects"]
    decisions = likeliest(logits, targets)
    if f"{part}_guesses" in found:
        decisions = dict(zip(targets, found[f"{part}_guesses"].T, strict=True))
    return Rows(logits, found[f"{part}_group"], decisions, subjects if len(subjects) else None)

"""What `predict(mix=)` and `monitor` need of a run. It is a member of the model's archive."""

import dataclasses
import io
import math
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cmikeras._core.calibration import Calibration, Logits, calibrate
from cmikeras._core.groups import Sizes, select
from cmikeras._core.types import Config, Outputs
from cmikeras._data.scoring import guesses, training_mix
from cmikeras._data.splits import MEASURED_PARTS, at_most
from cmikeras._data.task import Task
from cmikeras._serving.classifier import Heads

FORMAT = 2
_MEMBER = "calibration.npz"
_MAX_CELLS, _ROWS_A_GROUP = 1_000_000, (20, 5000)  # Rows times groups bound the time of a fit.


class Rows(NamedTuple):
    """Labelled rows, as the heads see them."""

    logits: Logits
    group: np.ndarray
    subjects: np.ndarray  # Empty if there are none.
    # `(rows, targets)`: the model's own decisions. In the first format they follow from `logits`.
    guesses: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Reference:
    """The heads of all labels, their calibration, and the rows that those rest on."""

    heads: Heads  # On the layer "encoder", in the order of the groups' axes.
    calibration: Calibration
    training_mix: np.ndarray
    validation: Rows
    test: Rows  # Only for accuracies, which the rows that chose the model would overstate.

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(bias) for name, (_, bias) in self.heads.items()}

    @classmethod
    def of(
        cls, heads: Heads, task: Task, outputs: dict[str, Outputs], decided: dict[str, Outputs]
    ) -> "Reference":
        """For a task with groups. Both the heads' and the model's outputs are by measured part."""
        sizes = task.groups.sizes

        def some(part: str) -> Rows:
            rows = task.measured(part)
            group = task.groups.numbers[rows]
            kept = enough_rows(group, sizes)
            subjects = rows[:0] if task.subjects is None else task.subjects[rows[kept]]
            guessed = np.column_stack([*guesses(select(decided[part], kept)).values()])
            return Rows(select(outputs[part], kept), group[kept], subjects, guessed)

        validation, test = map(some, MEASURED_PARTS)
        calibration = calibrate(validation.logits, validation.group, sizes)
        return cls(heads, calibration, training_mix(task).ravel(), validation, test)

    def add_to(self, path: Path) -> None:
        kernels, biases = zip(*self.heads.values(), strict=True)
        arrays: Config = {}
        for part, rows in zip(MEASURED_PARTS, (self.validation, self.test), strict=True):
            joined = np.hstack(list(rows.logits.values())).astype("float32")
            arrays |= {
                f"{part}_{key}": each for key, each in rows._asdict().items() if each is not None
            }
            arrays[f"{part}_logits"] = joined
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
                **arrays,
            )

    @classmethod
    def read(cls, path: Path) -> "Reference":
        with zipfile.ZipFile(path) as archive:
            if _MEMBER not in archive.namelist():
                raise ValueError(
                    "`model` must hold a calibration to tell one mix of groups from another. "
                    f"Received: {path}, which has none. An earlier release wrote it, or too few "
                    "validation rows had every label. Run `compare` again, with about 100 fully "
                    "labelled rows of each group."
                )
            try:
                found = dict(np.load(io.BytesIO(archive.read(_MEMBER))))
                if found["format"] <= FORMAT:
                    return cls._from_arrays(found)
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
                raise ValueError(
                    f"The calibration in {path} is damaged. Run `compare` again."
                ) from error
        raise ValueError(f"The calibration in {path} is from a later cmikeras. Upgrade.")

    @classmethod
    def _from_arrays(cls, found: dict[str, np.ndarray]) -> "Reference":
        def by_name(key: str) -> dict[str, np.ndarray]:
            parts = np.split(found[key], np.cumsum(found["sizes"])[:-1], axis=-1)
            return dict(zip(found["names"].tolist(), parts, strict=True))

        return cls(
            {name: [kernel, by_name("bias")[name]] for name, kernel in by_name("kernel").items()},
            Calibration(found["matrix"], found["biases"]),
            found["training_mix"],
            *(
                Rows(
                    by_name(f"{part}_logits"),
                    found[f"{part}_group"],
                    found[f"{part}_subjects"],
                    found.get(f"{part}_guesses"),
                )
                for part in MEASURED_PARTS
            ),
        )


def enough_rows(group: np.ndarray, sizes: Sizes) -> np.ndarray:
    """Those that a calibration is fitted on."""
    most = np.clip(_MAX_CELLS // math.prod(sizes.values()) ** 2, *_ROWS_A_GROUP)
    return at_most(int(most), group)

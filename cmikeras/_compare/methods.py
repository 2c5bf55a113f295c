"""The methods on offer, and which of them a set of labels allows."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cmikeras import penalties
from cmikeras._compare.data import Data
from cmikeras._compare.splits import complete, hold_out
from cmikeras._core.checks import check_choice

_REFIT_SHARE = 0.2
_MIN_GROUPED_ROWS = 20


@dataclasses.dataclass(frozen=True)
class Method:
    title: str
    summary: str
    penalty: type[penalties.MI | penalties.CMI] | None = None
    balance: str | None = None
    refit: bool = False

    @property
    def needs_groups(self) -> bool:
        return self.balance is not None or self.refit


METHODS = {
    "base": Method("Base", "an ordinary classifier"),
    "mi": Method("MI", "independent subspaces", penalty=penalties.MI),
    "cmi": Method("CMI", "subspaces independent given each attribute", penalty=penalties.CMI),
    "weights": Method("Group weights", "every group counts alike in the loss", balance="weights"),
    "logits": Method("Logit adjustment", "the label prior is taken out", balance="logits"),
    "dro": Method("GroupDRO", "groups with a high loss gain weight", balance="dro"),
    "dfr": Method("DFR", "Base, with its heads refitted on balanced held-out rows", refit=True),
    "cmi+logits": Method(
        "CMI + logits", "CMI and logit adjustment together", penalties.CMI, "logits"
    ),
}


def refit_rows(data: Data, seed: int) -> np.ndarray:
    """The training rows that DFR keeps for its heads. Validation rows would flatter its score."""
    train = data.split["train"]
    return hold_out(data.labels, train[complete(data.labels)[train]], _REFIT_SHARE, 1, seed=seed)[0]


def choose_methods(data: Data, wanted: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """The methods to run, and a note on those that the labels rule out."""
    for name in wanted or ():
        check_choice("methods", name, METHODS)
    reasons = {}
    if (grouped := complete(data.labels)[data.split["train"]].sum()) < _MIN_GROUPED_ROWS:
        reason = (
            f"balancing needs {_MIN_GROUPED_ROWS} training rows with every label, not {grouped}"
        )
        reasons = {name: reason for name, method in METHODS.items() if method.needs_groups}
    elif any(
        len(np.unique(column)) < data.attributes[name]
        for name, column in data.rows(refit_rows(data, 0))[1].items()
    ):
        reasons = {"dfr": "too few training rows have every label to refit every class"}
    if unfit := [name for name in wanted or () if name in reasons]:
        raise ValueError(f"`methods` asks for {unfit}, but {reasons[unfit[0]]}. Leave them out.")
    chosen = [name for name in METHODS if name in (wanted or METHODS) and name not in reasons]
    if wanted or not reasons:
        return chosen, []
    titles = ", ".join(METHODS[name].title for name in reasons)
    return chosen, [f"Not run: {titles}, as {next(iter(reasons.values()))}."]

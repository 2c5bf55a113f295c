"""The methods, one entry each. The command, the contest, the report and the plots all read this.

It is plain data, and lies here so that `plots` can reach it. The fitting is in `_entrants`.
"""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Method:
    """`entrant` names the class that fits it. `penalty` and `balance` are `SubspaceModel`'s."""

    title: str
    summary: str
    colour: str  # Safe for the colour-blind.
    penalty: str | None = None
    balance: str | None = None
    penalty_scale: float = 1.0  # A factor on the recipe's `penalty_weight`.
    entrant: str = "cmikeras._entrants.network:Network"
    for_numbers: str | None = None  # The class that fits it to numeric targets, if there is one.
    by_class: bool = False  # It decides for the worst class, and knows of no nuisance.

    @property
    def training(self) -> tuple[str | None, str | None, float, str]:
        """Methods that agree in this share their fits."""
        return self.penalty, self.balance, self.penalty_scale, self.entrant


BASELINE, BALANCED = "base", "balanced"
_REGRESSION = "cmikeras._entrants.regression:Regression"
METHODS = {
    "base": Method("Base", "an ordinary model", "#E69F00", for_numbers=_REGRESSION),
    "balanced": Method(
        "Class balance", "Base, deciding for its worst class", "#7F7F7F", by_class=True
    ),
    "mi": Method("MI", "independent subspaces", "#CC79A7", penalty="mi"),
    "cmi": Method(
        "CMI",
        "subspaces independent given each attribute",
        "#0072B2",
        penalty="cmi",
        for_numbers=_REGRESSION,
    ),
    "weights": Method(
        "Group weights",
        "every group counts alike in the loss",
        "#009E73",
        balance="weights",
        for_numbers=_REGRESSION,
    ),
    "logits": Method(
        "Logit adjustment", "the label prior is taken out", "#D55E00", balance="logits"
    ),
    "dro": Method("GroupDRO", "groups with a high loss gain weight", "#56B4E9", balance="dro"),
    "dfr": Method(
        "DFR",
        "Base, with its last layer refitted on balanced held-out rows",
        "#8C7A00",
        entrant="cmikeras._entrants.refit:Refit",
    ),
    "cmi+logits": Method(
        "CMI + logits", "CMI and logit adjustment together", "#882255", "cmi", "logits"
    ),
    "joint": Method(
        "Joint", "the label prior is learned apart, from any labels", "#332288", balance="joint"
    ),
    # The prior leaves the penalty less to do, and at its full weight it costs accuracy.
    "cmi+joint": Method(
        "CMI + joint", "CMI and the joint model", "#AA4499", "cmi", "joint", penalty_scale=0.2
    ),
    "constraint": Method(
        "Constraint",
        "a linear head that is uncorrelated with the nuisance, given the target",
        "#332288",
        entrant="",
        for_numbers="cmikeras._entrants.regression:Constrained",
    ),
    "trees": Method(
        "Boosted trees",
        "with group weights; for reference, and never saved",
        "#000000",
        entrant="cmikeras._entrants.trees:Trees",
        for_numbers="cmikeras._entrants.trees:Trees",
    ),
}

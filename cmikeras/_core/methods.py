"""Each method's name, colour and Keras settings. It lies here so that `plots` can reach it."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Method:
    """`penalty` and `balance` are those of the subspace estimators."""

    title: str
    summary: str = ""
    colour: str = "#117733"  # Safe for the colour-blind.
    penalty: str | None = None
    balance: str | None = None

    @property
    def penalty_scale(self) -> float:
        """The joint prior leaves a penalty less to do, and its full weight would cost accuracy."""
        return 0.2 if self.balance == "joint" else 1.0


BASELINE, BALANCED = "base", "balanced"
METHODS = {
    "base": Method("Base", "an ordinary model", "#E69F00"),
    "balanced": Method("Tuned threshold", "Base, with only its decision tuned", "#7F7F7F"),
    "mi": Method("MI", "independent subspaces", "#CC79A7", "mi"),
    "cmi": Method("CMI", "subspaces independent given each attribute", "#0072B2", "cmi"),
    "weights": Method("Group weights", "every group counts alike", "#009E73", None, "weights"),
    "logits": Method("Logit adjustment", "the label prior is taken out", "#D55E00", None, "logits"),
    "dro": Method("GroupDRO", "groups with a high loss gain weight", "#56B4E9", None, "dro"),
    "dfr": Method("DFR", "Base, with its head refitted on balanced rows", "#8C7A00", None, "dfr"),
    "cmi+logits": Method("CMI + logits", "CMI and logit adjustment", "#882255", "cmi", "logits"),
    "joint": Method("Joint", "the link is learned apart, and taken out", "#332288", None, "joint"),
    "cmi+joint": Method("CMI + joint", "CMI and the joint model", "#AA4499", "cmi", "joint"),
    "constraint": Method(
        "Constraint", "uncorrelated with the nuisance, given the target", "#332288", "constraint"
    ),
    "trees": Method("Boosted trees", "with group weights; for reference only", "#000000"),
}

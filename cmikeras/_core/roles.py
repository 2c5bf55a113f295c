"""A target is predicted and scored. A nuisance only helps to form the groups."""

from collections.abc import Collection, Iterable, Sequence

Names = str | Sequence[str] | None


def as_names(argument: str, value: Names) -> list[str] | None:
    """One name or several, as a list."""
    if value is None:
        return None
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            f"`{argument}` must be a name or a list of names. Received: {value!r:.200}."
        )
    return list(map(str, names))


def check_roles(targets: Sequence[str], nuisances: Sequence[str]) -> None:
    if not targets:
        raise ValueError(
            "`target` must name what to predict. Received: no target, and the nuisances "
            f"{list(nuisances)}."
        )
    both = [name for name in targets if name in nuisances]
    if both:
        raise ValueError(
            f"`target` and `nuisance` must differ. Received: {both[0]!r} as both. A target is "
            "predicted, and a nuisance is what the model should not lean on."
        )
    if len({*targets, *nuisances}) < len(targets) + len(nuisances):
        raise ValueError(f"Name each label once. Received: {[*targets, *nuisances]}.")


def assign_roles(
    labelled: Collection[str], predicted: Iterable[str], target: Names, nuisance: Names
) -> tuple[list[str], list[str]]:
    """The targets and nuisances among labels. By default: those predicted, and all the others."""
    targets, nuisances = as_names("target", target), as_names("nuisance", nuisance)
    if targets is None:
        targets = [name for name in predicted if name not in (nuisances or ())]
    if nuisances is None:
        nuisances = [name for name in labelled if name not in targets]
    check_roles(targets, nuisances)
    unknown = [name for name in targets + nuisances if name not in labelled]
    if unknown:
        raise ValueError(
            f"Targets, nuisances and predictions must be among the labels {list(labelled)}. "
            f"Received: the unknown {unknown}."
        )
    return targets, nuisances

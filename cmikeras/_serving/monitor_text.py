"""What `monitor` found, for a terminal."""

import pandas as pd

_LISTED = 15


def mix_text(table: pd.DataFrame) -> str:
    if "error" in table.attrs:
        return "\n".join([*_errors(table.attrs), "", *_drift(table.attrs["drift"])])
    shown = table.to_string(float_format="{:.3f}".format, na_rep="unknown", sparsify=False)
    lines = [f"The groups among {table.attrs['rows']:,} rows, with 95% intervals:", shown, ""]
    return "\n".join([*lines, *_accuracy(table.attrs), "", *_drift(table.attrs["drift"])])


def _errors(found: dict) -> list[str]:
    lines = [f"Root mean squared errors, with 95% intervals. There are {found['rows']:,} new rows."]
    for name, by_mix in found["error"].items():
        figures = {f"Test rows, {mix.replace('_', ' ')}": each for mix, each in by_mix.items()}
        if name in found["true_error"]:
            figures["True, on the labelled new rows"] = found["true_error"][name]
        for what, (value, low, high) in figures.items():
            lines.append(f"{name}: {what + ':':32}{value:.4g} ({low:.4g} to {high:.4g})")
    return lines


def _accuracy(found: dict) -> list[str]:
    lines = []
    if not found["explained"]:
        lines.append("No mix of the known groups explains these rows. Do not trust these shares.")
    elif found["refuted"]:
        lines.append("No accuracy is promised, as the groups already differed in the test rows.")
    elif found["changed"]:
        names = ", ".join(map(repr, found["changed"][:_LISTED]))
        lines.append(f"No accuracy is promised, as the mix may not explain the drift of {names}.")
    elif not found["accuracy"]:
        lines.append("The accuracy here is unknown, since these groups had too few test rows.")
    for mix in found["accuracy"] or found["true_accuracy"]:
        option = f"--mix {mix}:"
        for kind, key in (("Expected", "accuracy"), ("True", "true_accuracy")):
            if found[key]:
                value, low, high = found[key][mix]
                start = f"{kind} accuracy of predict {option}"
                lines.append(f"{start:55}{value:.1%} ({low:.1%} to {high:.1%})")
    if found["labelled"]:
        lines.append(f"The true accuracy is that of the {found['labelled']:,} labelled rows.")
    return lines


def _drift(drift: dict[str, dict]) -> list[str]:
    if not drift:
        return ["Drift by column needs a model of this release. Run `compare` again."]
    table = pd.DataFrame.from_dict(drift, orient="index").head(_LISTED)
    table["drifted"] = table["drifted"].map({True: "yes", False: "no"})
    lines = [
        "Drift: the share of the rows that would have to change to match the training rows.",
        table.to_string(float_format="{:.3f}".format),
    ]
    if len(drift) > _LISTED:
        lines.append(f"{len(drift) - _LISTED:,} more columns have drifted less.")
    return lines

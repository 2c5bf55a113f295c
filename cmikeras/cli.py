"""The `cmikeras` command."""

import argparse
import contextlib
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cmikeras import __version__
from cmikeras._core.files import existing_path
from cmikeras._core.methods import METHODS
from cmikeras._core.types import Config

_FILES = "a table (CSV, JSON Lines, gzip, Parquet, xlsx), a .npy or .npz file"
_ENCODING = "of text files, such as cp1251 (default: UTF-8, UTF-16 or Windows-1252)"
_USER_ERRORS = (
    ValueError,
    TypeError,
    OSError,
    FloatingPointError,
    NotImplementedError,
    ImportError,
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status.

    >>> main(["predict", "absent.keras", "photos"])
    2
    """
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class name must not stop a finished job.
        sys.stdout.reconfigure(errors="backslashreplace")

    def say(kind: str, message: object) -> None:
        print(f"cmikeras {command}: {kind}: {message}", file=sys.stderr)

    try:
        _check_paths(options)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            _run(command, options)
    except _USER_ERRORS as error:
        say("error", error)
        return 2
    except KeyboardInterrupt:
        print("\nStopped. The same command goes on from the last finished run.", file=sys.stderr)
        return 130
    return 0


def _check_paths(options: Config) -> None:
    """Before Keras is imported, which takes seconds."""
    for name in ("model", "data", "labels", "table", "encoder"):
        given = options.get(name) or []
        for path in given if isinstance(given, list) else [given]:
            if name != "encoder" or path.endswith(".keras"):
                existing_path(path, f"`{name}`")


@contextlib.contextmanager
def _without_native_log() -> Iterator[None]:
    """TensorFlow's C++ writes its first notices straight to the descriptor, at any log level."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":  # The user wants them.
        yield
        return
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def _run(command: str, options: Config) -> None:
    with _without_native_log():
        from cmikeras import compare, evaluate, export, monitor, predict, scan
        from cmikeras._core.devices import grow_gpu_memory
        from cmikeras._data.tables import csv_text
        from cmikeras._serving.monitor_text import mix_text
        from cmikeras._serving.prediction import has_classes

    grow_gpu_memory()
    if command in ("compare", "evaluate"):
        result = (compare if command == "compare" else evaluate)(**options)
        print(f"\n{result}\n\nReport: {result.report}")
        print(f"Model:  {result.model}\n" if result.model else "", end="")
    elif command == "scan":
        found = scan(**options)
        print(f"\n{found}\n\nReport: {found.report}")
    elif command == "monitor":
        print(mix_text(monitor(**options)))
    elif command == "export":
        print(f"SavedModel: {export(**options)}")
    else:
        table = predict(**options)
        out = options["out"]
        print(
            f"{len(table):,} predictions in {out}\n"
            if out
            else csv_text(table, rounded=has_classes(table)),
            end="",
        )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _pairs(text: str) -> dict[str, str]:
    """From "a=1,b=2". A name alone stands for itself."""
    pairs = (each.rpartition("=") for each in _names(text))
    return {name or value: value for name, _, value in pairs}


def _costs(text: str) -> dict[str, float]:
    return {name: float(cost) for name, cost in _pairs(text).items()}


def _add_reading(add: Callable[..., object]) -> None:
    """The options that say how the data are read."""
    add("--labels", metavar="TABLE", help="the labels, unless the data holds them")
    add("--numeric", action=argparse.BooleanOptionalAction, help="the target is an amount, or not")
    add("--features", type=_names, metavar="A,B", help="columns of the labels, beside the images")
    add("--text", type=_names, metavar="A,B", help="columns of free text")
    add("--subject", metavar="COLUMN", help="rows that share it are not independent")
    add(
        "--no-subject",
        dest="subject",
        action="store_const",
        const=False,
        help="seek no such column",
    )
    add("--ignore", type=_names, metavar="A,B", help="columns that are neither features nor labels")
    add(
        "--verbatim", type=_names, metavar="A,B", help="columns to take as written, as for class NA"
    )
    add("--encoding", metavar="NAME", help=_ENCODING)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cmikeras", description="Find the shortcuts that a model takes, and cure them."
    )
    parser.add_argument("--version", action="version", version=f"cmikeras {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    costs: Config = {
        "type": _costs,
        "metavar": "A=5,B=1",
        "help": "what it costs to miss each class",
    }

    about = "Find what a model leans on: yours, or an ordinary one."
    add = commands.add_parser("scan", help=about, description=about).add_argument
    add("data", help=f"{_FILES}, or a folder of images")
    add("--target", required=True, metavar="COLUMN", help="the column that the model predicts")
    add(
        "--predictions",
        type=_names,
        metavar="A,B",
        help="your model's column, or one for each class (default: train an ordinary model)",
    )
    add("--model", metavar="PATH", help="instead: a model from compare, or a .keras file")
    add("--terms", metavar="FILE", help="words that should be interchangeable: .json or .txt")
    _add_reading(add)
    add("--split", metavar="COLUMN|FILE", help="as in compare; its test rows are left alone")
    add("--encoder", help="as in compare, such as hf://facebook/dinov2-small")
    add("--image-size", type=int, metavar="N", help="as in compare")
    add("--out", default="cmikeras-scan", metavar="DIR", help="(default: %(default)s)")
    add("--quiet", dest="progress", action="store_false", help="show no progress")

    about = "Cross-validate an ordinary model and its cures, and write a report and the best model."
    compare = commands.add_parser("compare", help=about, description=about)
    add = compare.add_argument_group("data").add_argument
    add("data", nargs="?", help=f"{_FILES}, or a folder of images (default: built-in digit pairs)")
    add("--target", type=_names, metavar="A,B", help="the columns to predict")
    add("--nuisance", type=_names, metavar="A,B", help="the columns not to lean on")
    add("--discover", action="store_true", help="infer the groups; a nuisance then only scores")
    add("--attributes", type=_names, metavar="A,B", help="instead: label columns, all predicted")
    _add_reading(add)
    add("--terms", metavar="FILE", help="words that must be interchangeable: .json or .txt")
    add("--image-size", type=int, metavar="N", help="pixels a side (default: 64; pretrained: 112)")
    add = compare.add_argument_group("folds").add_argument
    add("--split", metavar="COLUMN|FILE", help="says train, validation or test (default: 'split')")
    add("--holdout", metavar="COLUMN", help="score each row by a model that never saw its site")
    add("--time", metavar="COLUMN", help="train on the past, and score what follows")
    add("--no-time", dest="time", action="store_const", const=False, help="never do that unasked")
    add("--cv", type=int, metavar="N", help="the number of folds (default: 5, or one split)")
    add("--seed", type=int, default=0, metavar="N", help="of the folds (default: %(default)s)")
    add("--keep-copies", action="store_true", help="score held-out copies of training rows too")
    add("--n-jobs", type=int, metavar="N", help="folds at once; -1 uses every core (default: 1)")
    add = compare.add_argument_group("training").add_argument
    add(
        "--encoder",
        help="mlp, linear, convnet, convnet-flip, hf://OWNER/NAME or its folder, or a .keras file "
        "(default: by the data)",
    )
    add("--fine-tune", action="store_true", help="train a pretrained encoder too")
    add(
        "--methods",
        type=_names,
        metavar="A,B",
        help=f"some of {', '.join(METHODS)} (default: base, balanced, joint)",
    )
    add("--costs", **costs)
    add("--even-out", action="store_true", help="give each group a decision rule of its own")
    add("--seeds", type=int, metavar="N", help="runs of each network (default: 3)")
    add("--steps", type=int, metavar="N", help="of a run (default: 20 passes, at least 2000)")
    add("--batch-size", type=int, metavar="N", help="(default: 100)")
    add("--learning-rate", type=float, metavar="R", help="(default: 0.001; convnets 0.002)")
    add = compare.add_argument_group("output").add_argument
    add("--out", default="cmikeras-report", metavar="DIR", help="(default: %(default)s)")
    add("--overwrite", action="store_true", help="replace an earlier report")
    add("--quiet", dest="progress", action="store_false", help="show no progress")

    about = "Judge models that are already trained, with the verdict and the report of compare."
    add = commands.add_parser("evaluate", help=about, description=about).add_argument
    add("data", help=f"{_FILES}, or a folder of images")
    add(
        "--models",
        required=True,
        type=_pairs,
        metavar="A,NAME=B",
        help="columns of predictions, or saved models; the first is the baseline",
    )
    add("--target", required=True, metavar="COLUMN", help="the column that the models predict")
    add("--nuisance", type=_names, metavar="A,B", help="the columns not to lean on")
    add("--costs", **costs)
    _add_reading(add)
    add("--out", default="cmikeras-report", metavar="DIR", help="(default: %(default)s)")
    add("--overwrite", action="store_true", help="replace an earlier report")

    def with_model(name: str, about: str, *, data: bool = True) -> Callable[..., object]:
        add = commands.add_parser(name, help=about, description=about).add_argument
        add("model", help="model.keras, or the report's folder")
        if data:
            add("data", nargs="+", help=f"{_FILES}, or images and folders of images")
            add("--table", metavar="FILE", help="names the images, and holds the model's features")
            add("--encoding", metavar="NAME", help=_ENCODING)
        return add

    option = with_model("predict", "Apply the model that compare chose to new data.")
    option("--probabilities", action="store_true", help="add the probability of every class")
    option(
        "--mix",
        choices=("default", "even", "training", "estimate"),
        default="default",
        help="a mix of the groups to expect; the last two use the link on purpose",
    )
    option("--out", metavar="CSV", help="where to write the predictions (default: print them)")
    option("--overwrite", action="store_true", help="replace that file")

    about = "Show the mix of groups in new data, each column's drift, and the accuracy there."
    option = with_model("monitor", about)
    option("--out", metavar="CSV", help="where to write the table too")
    option("--chart", metavar="FILE", help="a .png, .svg or .pdf file to draw it in")
    option("--overwrite", action="store_true", help="replace those files")

    about = "Write the model that compare chose as a TensorFlow SavedModel that takes raw inputs."
    option = with_model("export", about, data=False)
    option("out", help="the folder to make; TensorFlow Serving wants one such as serving/1")
    option(
        "--mix", choices=("default", "even", "training"), default="default", help="as in predict"
    )
    option("--overwrite", action="store_true", help="replace an earlier SavedModel")
    return parser

"""Running the experiments by name, and the tables that they store."""

import importlib
import os
import platform
from pathlib import Path

import keras
import pandas as pd

from cmikeras._core.checks import check_choice
from cmikeras._core.files import atomic_path
from cmikeras.experiments._profile import Profile

NAMES = (
    "toy",
    "mnist",
    "learning_rates",
    "celeba",
    "weak_supervision",
    "erasure",
    "erasure_narrow",
    "methods",
    "methods_long",
    "adapting",
)


def run(name: str, *, profile: Profile | None = None) -> dict[str, pd.DataFrame]:
    """Run an experiment and return its tables. The full profile also stores them.

    Args:
        name: "toy", "mnist", "learning_rates", "celeba", "weak_supervision", "erasure",
            "erasure_narrow", "methods", "methods_long" or "adapting".
        profile: By default `Profile.from_environment()`.

    Returns:
        Each table's name to the table.

    Raises:
        ValueError: If `name` is unknown.

    >>> tables = run("toy", profile=Profile("quick"))  # doctest: +SKIP
    >>> tables["toy_mixed"].groupby("method")["accuracy"].mean()  # doctest: +SKIP
    """
    check_choice("name", name, NAMES)
    profile = profile or Profile.from_environment()
    tables = importlib.import_module(f"cmikeras.experiments._{name}").run(profile)
    if profile.full:
        command = f"python -m cmikeras.experiments {name}"
        backend = keras.config.backend()
        if backend != "tensorflow":
            command = f"KERAS_BACKEND={backend} {command}"
        for title, table in tables.items():
            store(table, profile.results / f"{title}.csv", command)
    return dict(tables)


def hardware() -> str:
    processor = platform.processor() or platform.machine()
    info = Path("/proc/cpuinfo")
    if info.exists():
        lines = [line for line in info.read_text().splitlines() if line.startswith("model name")]
        processor = lines[0].partition(": ")[2] if lines else processor
    gpus = [name for name in keras.distribution.list_devices() if name.startswith("gpu")]
    return (
        f"{os.cpu_count()} cores of {processor}, {len(gpus) or 'no'} GPU; "
        f"Keras {keras.__version__} on {keras.config.backend()}"
    )


def store(table: pd.DataFrame, path: Path, command: str) -> None:
    """Write a CSV file under `# key: value` lines: the command, `table.attrs` and the hardware."""
    notes = {"command": command, **table.attrs, "hardware": hardware()}
    header = "".join(f"# {key}: {' '.join(str(note).split())}\n" for key, note in notes.items())
    with atomic_path(path) as temporary:
        text = table.to_csv(index=False, float_format="%.5g", lineterminator="\n")
        temporary.write_text(header + text, encoding="utf-8")


def stored(table: str, *, profile: Profile | None = None) -> pd.DataFrame:
    """Read a stored full-scale table. Its `attrs` give the command, settings and hardware.

    A table that your own full run has written is read in place of the one that the package ships.

    Args:
        table: Its name, without `.csv`.
        profile: Says where the tables lie. By default `Profile.from_environment()`.

    Returns:
        The table.

    Raises:
        FileNotFoundError: If there is none of that name. The message lists those there are.

    >>> stored("toy_mixed").attrs["data"]
    'generated afresh for each batch; 50,000 test points'
    """
    folders = (profile or Profile.from_environment())._result_folders()
    paths = [folder / f"{table}.csv" for folder in folders]
    path = next(filter(Path.is_file, paths), None)
    if path is None:
        names = sorted({file.stem for folder in folders for file in folder.glob("*.csv")})
        raise FileNotFoundError(
            f"`table` must be one of {names}, in {folders[-1]}. Received: {table!r}."
        )
    notes = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        if not line.startswith("# "):
            break
        key, _, notes[key] = line[2:].partition(": ")
    frame = pd.read_csv(path, skiprows=len(notes))
    frame.attrs = notes
    return frame

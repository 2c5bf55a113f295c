"""After `import cmikeras` Keras can load our classes, although that does not import Keras."""

import dataclasses
import importlib
from types import ModuleType

from cmikeras._core.types import Config

CLASSES = {
    "layers": (
        "CMIPenalty",
        "ConditionalShuffle",
        "INLP",
        "JointPrior",
        "LEACE",
        "LogitAdjustment",
        "RLACE",
    ),
    "models": ("ObstructedAutoencoder", "SubspaceModel"),
    "models._training.optimizer": ("SteadyAdam",),
    "penalties": ("CMI", "MI"),
}


@dataclasses.dataclass(frozen=True)
class _Announced:
    """It stands for a class in Keras' registry, until importing that class replaces it."""

    module: str
    name: str

    def from_config(self, config: Config) -> object:
        module = importlib.import_module(f"cmikeras.{self.module}")
        return getattr(module, self.name).from_config(config)


def announce_classes(keras: ModuleType) -> None:
    """It imports none of them, since one of their modules may be what is importing Keras."""
    registry = keras.saving.get_custom_objects()
    for module, names in CLASSES.items():
        for name in names:
            registry.setdefault(f"cmikeras>{name}", _Announced(module, name))

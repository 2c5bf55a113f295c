"""`cmikeras.compare`, `cmikeras.predict` and `cmikeras.export`."""

from cmikeras._compare.comparison import compare
from cmikeras._compare.prediction import predict
from cmikeras._compare.saved_model import export

__all__ = ["compare", "export", "predict"]

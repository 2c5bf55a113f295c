"""`cmikeras.compare` and `cmikeras.predict`."""

from cmikeras._compare.comparison import compare
from cmikeras._compare.prediction import predict

__all__ = ["compare", "predict"]

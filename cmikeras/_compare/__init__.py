"""`cmikeras.compare`, `cmikeras.predict`, `cmikeras.monitor` and `cmikeras.export`."""

from cmikeras._compare.comparison import compare
from cmikeras._compare.monitoring import monitor
from cmikeras._compare.prediction import predict
from cmikeras._compare.saved_model import export

__all__ = ["compare", "export", "monitor", "predict"]

"""Random forests that give the same result, bit for bit, on the CPU and on any GPU."""

from tapwood.forest.classifier import ForestClassifier
from tapwood.forest.regressor import ForestRegressor

__all__ = ["ForestClassifier", "ForestRegressor"]

"""Random forests for two classes that give the same result, bit for bit, on the CPU and on the GPU."""

from tapwood.forest.classifier import ForestClassifier

__all__ = ["ForestClassifier"]

"""Random forests (Breiman 2001) that give the same result, bit for bit, on the CPU and on any GPU.

Read `classifier.py` first for the interface, and then `ensemble.py` for what a trained forest holds. Training starts in
`fitting.py` and follows the rules in `growth.py`. Prediction starts in `voting.py`, and explanation in `explaining.py`.
A module's *twin* is the CUDA file that computes the same bits. Nothing here knows of genomics.
"""

from tapwood.forest.classifier import ForestClassifier
from tapwood.forest.regressor import ForestRegressor

__all__ = ["ForestClassifier", "ForestRegressor"]

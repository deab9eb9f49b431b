"""Germline SNVs, indels and methylation from TAPS, 5-Base, bisulfite and EM-seq reads."""

from tapwood.runtime.errors import TapwoodError

__version__ = "0.3.0"
__all__ = ["TapwoodError", "__version__"]

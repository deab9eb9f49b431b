"""Define what sets a somatic model apart from a germline one."""

from typing import NamedTuple

GERMLINE, SOMATIC = PURPOSES = "germline", "somatic"
"""A germline model tells a diploid's alleles from errors, and a somatic one alleles of any fraction."""


class Burden(NamedTuple):
    """The somatic mutations in one base."""

    snvs: float
    indels: float


STANDARD_BURDEN = Burden(1e-4, 2e-5)
"""A somatic model's probabilities are those in a tumour with this burden, whatever it was trained on."""

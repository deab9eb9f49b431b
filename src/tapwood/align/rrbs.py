"""Recognise reduced-representation (RRBS) reads, which all begin where MspI has cut its site, C^CGG."""

import re

import numpy as np

_AT_SITE = re.compile(rb"[CT]GG|C[GA]A")
"""The first bases of an original strand, and those of its copy, which begins at the filled-in end."""
_LEAST_SHARE = 0.5
"""At least this share of an RRBS lane's reads begin so. By chance, about one in ten does."""
_LOCUS_BASES = 16
"""So many first bases tell one locus from another."""
_LEAST_LOCI = 50
"""The reads must be of at least this many loci, since an amplicon may begin with any bases."""


def is_rrbs(text: np.ndarray, rows: np.ndarray) -> bool:
    """Return whether a lane is of RRBS, from the FASTQ text of its first batch and a `FRAGMENT` for each of those."""
    starts = [text[at : at + _LOCUS_BASES].tobytes().upper() for at in rows["bases"][:, 0].tolist()]
    at_sites = list(filter(_AT_SITE.match, starts))
    return len(at_sites) >= _LEAST_SHARE * len(starts) and len(set(at_sites)) >= _LEAST_LOCI

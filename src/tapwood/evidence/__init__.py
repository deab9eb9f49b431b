"""From reads to evidence: counts at each CpG, and packed observations at each candidate site."""

"""Further formats of a sample's results, and the cohort's matrices. All stream, in bounded memory."""

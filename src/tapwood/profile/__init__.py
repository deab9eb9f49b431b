"""The profile stage: what a sample of the reads tells of the whole library."""

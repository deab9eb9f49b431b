"""The reads stage: from BAM and CRAM files to fragments laid along the reference."""

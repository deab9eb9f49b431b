"""A run's QC for people to read: one HTML page, and custom content for MultiQC."""

"""This package shows a run's QC to people, as one HTML page and as custom content for MultiQC."""

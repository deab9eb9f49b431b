"""The stages joined up: through memory for the commands, and through files for the workflow's jobs."""

"""The command line. Commands import their stages when they run, so that `--help` is instant."""

"""What a run writes or tallies. `files` lists every output of a sample."""

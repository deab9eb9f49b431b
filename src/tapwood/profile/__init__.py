"""Learn what calling needs to know of a library from a subsample of its reads, before the engine's loop runs.

The result is a `Profile`: the strand rules, the methylated contexts, stutter in repeats, depth, M-bias and deliberate
clips. Read `library.py` first. `subsample.py` reads the subsample, and each other module makes one estimate from it.
"""

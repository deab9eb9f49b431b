"""The command line, which turns arguments into settings and failures into messages.

Read `main.py` first, and then `call.py`. Each command has a module of its name, and `options.py` has the options that
they share. Commands import their stages only when they run, so that `--help` is instant.
"""

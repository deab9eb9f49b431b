"""Checks of a library, made from its reads."""

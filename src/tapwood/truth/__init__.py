"""Truth sets: read them, label candidates from them, and score calls against them."""

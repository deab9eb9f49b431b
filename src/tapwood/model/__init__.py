"""Four calibrated forests: their training, their file, and scoring with them."""

"""A function for each rule. They are grouped by what they import, since each conda environment holds only that."""

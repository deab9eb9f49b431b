"""What conversion does to a base, and how often."""

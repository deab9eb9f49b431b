"""The one loop: a source yields windows, the stages run on each, and sinks take the results in order."""

"""Whether an index fits its file. Dates cannot tell, since a copy or a download changes them.

These modules use only the standard library, so that the workflow can ask while it plans its jobs.
"""

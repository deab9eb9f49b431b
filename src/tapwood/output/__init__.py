"""Format results as files: VCF and gVCF, the CpG BED, other tools' formats, and the per-read outputs.

Read `text` first, which has the `Lines` that formats write into, and then `bed` as an example of a format. `pieces`
compresses one window's lines, and `files` joins those into whole, indexed files. Most other modules hold one format
each. Which of them a run writes is decided in `tapwood.sinks`.
"""

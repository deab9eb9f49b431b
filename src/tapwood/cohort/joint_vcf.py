"""Merge the samples' gVCFs into the cohort's VCF, a part of the genome at a time.

bcftools merges the samples, once each has a line at every site. So no sample's own call changes, and the work grows
with the sites, not with the ends of all samples' blocks.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pysam
from pysam import bcftools

from tapwood.cohort.gvcf_lines import GvcfText
from tapwood.genome.reference import Reference
from tapwood.output.files import Outputs
from tapwood.output.header import cohort_header
from tapwood.output.text import Lines, interleave
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import work_folder

_SPAN = 1 << 21
"""The most bases whose gVCF lines are read into memory at a time."""
_FILES_AT_ONCE = 200
"""The most samples that one run of bcftools merges, well under the usual limit of 1,024 open files."""


class _Span(NamedTuple):
    contig: str
    start: int
    end: int


def merge_shard(
    gvcfs: Mapping[str, Path],
    reference: Reference,
    unfinished: Mapping[str, str],
    shard: int,
    shards: int,
    output: Path,
) -> None:
    """Write the cohort's VCF for part number `shard` of `shards` equal parts of the genome.

    `gvcfs` maps each sample's name to its file, and `unfinished` maps each sample that is left out to the reason.
    """
    sites = {span: Lines.unplaced(b"") for span in _spans(reference.lengths, shard, shards)}
    for path in gvcfs.values():
        for span, text in _read(path, list(sites)):
            sites[span] = interleave([sites[span], text.new_sites(sites[span].positions)])
    spans, names, merged = [span for span in sites if len(sites[span].positions)], list(gvcfs), list[Path]()
    with work_folder(output) as folder, _explained(output):
        for first in range(0, len(names), _FILES_AT_ONCE):
            batch = {Path(folder, f"{n}.vcf.gz"): name for n, name in enumerate(names[first : first + _FILES_AT_ONCE])}
            for path, name in batch.items():
                with Outputs(reference.longest) as outputs:
                    file = outputs.open(path, cohort_header(reference, name, unfinished), columns=None)
                    for span, text in _read(gvcfs[name], spans):
                        file.add(span.contig, file.piece_of(text.at_sites(sites[span])))
            merged.append(_merge(list(batch), Path(folder, f"{first}.bcf")))
        whole = _merge(merged, Path(folder, "all.bcf")) if merged[1:] else merged[0]
        _run("annotate", "--no-version", "-x", "ID", "-Oz", "-o", final := Path(folder, "final.vcf.gz"), whole)
        final.replace(output)


def join_shards(shards: Sequence[Path], output: Path, index: Path) -> None:
    """Concatenate the shards' VCFs in order, and index the result. The suffix of `index` chooses TBI or CSI."""
    with work_folder(output) as folder, _explained(output):
        whole, its_index = Path(folder, "whole.vcf.gz"), Path(folder, "index")
        _run("concat", "--naive", "-o", whole, *(path.absolute() for path in shards))
        _run("index", f"--{index.suffix[1:]}", "-o", its_index, whole)
        whole.replace(output)
        its_index.replace(index)


def _spans(lengths: Mapping[str, int], shard: int, shards: int) -> Iterator[_Span]:
    """Yield a shard's ranges, of at most `_SPAN` bases each. All shards have equal shares of the reference."""
    low, high = (sum(lengths.values()) * edge // shards for edge in (shard, shard + 1))
    for (contig, length), origin in zip(
        lengths.items(), itertools.accumulate(lengths.values(), initial=0), strict=False
    ):
        end = min(high - origin, length)
        yield from (_Span(contig, start, min(start + _SPAN, end)) for start in range(max(low - origin, 0), end, _SPAN))


def _read(path: Path, spans: Sequence[_Span]) -> Iterator[tuple[_Span, GvcfText]]:
    """Yield each range with the lines of one gVCF that overlap it."""
    index = Path(f"{path}.tbi") if Path(f"{path}.tbi").exists() else Path(f"{path}.csi")
    try:
        with pysam.TabixFile(str(path), index=str(index), encoding="utf-8") as file:
            contigs = set(file.contigs)
            for span in spans:
                lines = file.fetch(*span) if span.contig in contigs else ()
                yield span, GvcfText(span.contig, span.start, "\n".join([*lines, ""]).encode())
    except (OSError, ValueError) as error:
        raise TapwoodError(f"{path}: damaged, or its index is; delete it and run again") from error


def _merge(paths: Sequence[Path], output: Path) -> Path:
    """Merge VCFs or BCFs into the BCF `output`, matching their lines by ID, and then delete them."""
    _run("merge", "--no-version", "--no-index", "--force-single", "-m", "id", "-Ob1", "-o", output, *paths)
    for path in paths:
        path.unlink()
    return output


def _run(command: str, *words: object) -> None:
    getattr(bcftools, command)(*map(str, words), catch_stdout=False)


@contextlib.contextmanager
def _explained(output: Path) -> Iterator[None]:
    """Turn a failure of bcftools into an error that names the output."""
    try:
        yield
    except pysam.SamtoolsError as error:
        cause = " ".join(error.value.partition("stderr=")[2].split())
        raise TapwoodError(f"{output}: bcftools failed ({cause}); check that its disk has room") from error

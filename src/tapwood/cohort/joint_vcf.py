"""The cohort's VCF, from the samples' gVCFs, a part of the genome at a time.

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
_FILES_AT_ONCE = 200  # well under the usual limit of 1,024 open files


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
    """`gvcfs` are by the sample's name, and `unfinished` has the reason for each that is left out."""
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
    with work_folder(output) as folder, _explained(output):
        whole, its_index = Path(folder, "whole.vcf.gz"), Path(folder, "index")
        _run("concat", "--naive", "-o", whole, *(path.absolute() for path in shards))
        _run("index", f"--{index.suffix[1:]}", "-o", its_index, whole)
        whole.replace(output)
        its_index.replace(index)


def _spans(lengths: Mapping[str, int], shard: int, shards: int) -> Iterator[_Span]:
    """The shards have equal shares of the reference."""
    low, high = (sum(lengths.values()) * edge // shards for edge in (shard, shard + 1))
    for (contig, length), origin in zip(
        lengths.items(), itertools.accumulate(lengths.values(), initial=0), strict=False
    ):
        end = min(high - origin, length)
        yield from (_Span(contig, start, min(start + _SPAN, end)) for start in range(max(low - origin, 0), end, _SPAN))


def _read(path: Path, spans: Sequence[_Span]) -> Iterator[tuple[_Span, GvcfText]]:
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
    """The files are then removed."""
    _run("merge", "--no-version", "--no-index", "--force-single", "-m", "id", "-Ob1", "-o", output, *paths)
    for path in paths:
        path.unlink()
    return output


def _run(command: str, *words: object) -> None:
    getattr(bcftools, command)(*map(str, words), catch_stdout=False)


@contextlib.contextmanager
def _explained(output: Path) -> Iterator[None]:
    try:
        yield
    except pysam.SamtoolsError as error:
        cause = " ".join(error.value.partition("stderr=")[2].split())
        raise TapwoodError(f"{output}: bcftools failed ({cause}); check that its disk has room") from error

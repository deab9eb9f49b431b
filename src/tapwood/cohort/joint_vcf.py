"""Write the cohort's VCF from its samples' observations, a block of alleles at a time."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pysam
from pysam import bcftools

from tapwood.cohort.genotypes import genotype_together, record_starts
from tapwood.cohort.observed import read_observed
from tapwood.cohort.union import Block, count_blocks
from tapwood.genome.reference import Reference
from tapwood.output.files import Outputs
from tapwood.output.header import cohort_header
from tapwood.output.joint import format_joint
from tapwood.output.pieces import Piece
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import work_folder
from tapwood.runtime.threads import Workers


def write_shard(
    union: Path,
    observed: Mapping[str, Path],
    reference: Reference,
    unfinished: Mapping[str, str],
    shard: tuple[int, int],
    threads: int,
    output: Path,
) -> None:
    """Write the cohort's VCF for one of some equal parts of the union. `shard` has its number, and theirs.

    `observed` maps each sample's name to its file, and `unfinished` maps each sample that is left out to the reason.
    """
    (number, shards), blocks = shard, count_blocks(union)
    tables = read_observed(union, list(observed.values()), blocks * number // shards, blocks * (number + 1) // shards)
    with Outputs(reference.longest) as outputs, Workers(threads) as workers:
        file = outputs.open(output, cohort_header(reference, list(observed), unfinished), columns=None)

        def piece_of(task: tuple[Block, np.ndarray]) -> Piece:
            (contig, keys, alleles), table = task
            joint = genotype_together(table, record_starts(keys), pooled=True)
            return file.piece_of(format_joint(contig, alleles, table, *joint))

        for piece in workers.map(piece_of, tables):
            file.add("", piece)


def join_shards(shards: Sequence[Path], output: Path, index: Path) -> None:
    """Concatenate the shards' VCFs in order, and index the result. The suffix of `index` chooses TBI or CSI."""
    with work_folder(output) as folder, _explained(output):
        whole, its_index = Path(folder, "whole.vcf.gz"), Path(folder, "index")
        _run("concat", "--naive", "-o", whole, *(path.absolute() for path in shards))
        _run("index", f"--{index.suffix[1:]}", "-o", its_index, whole)
        whole.replace(output)
        its_index.replace(index)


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

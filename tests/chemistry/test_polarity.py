"""The engine under bisulfite's rates, where it is the unmethylated cytosines that convert. Only the profile differs."""

import numpy as np
import pysam
import pytest
from builders import PLAIN_PROFILE, Read, alts_of, edited, random_bases, write_bam, write_fasta
from libraries import rows_of

from tapwood.engine.loop import Collector
from tapwood.engine.sample_run import SampleRun
from tapwood.model.starter import STARTER_MODEL
from tapwood.output.files import Outputs
from tapwood.pipeline.jobs.command import call_command
from tapwood.runtime.device import Compute
from tapwood.sinks.files import open_sinks

BASES = random_bases(400, 8) + "NNN" + random_bases(200, 9)
CPGS = [at for at in range(len(BASES)) if BASES[at : at + 2] == "CG"]
FILES = {"vcf": "a.vcf", "gvcf": "a.g.vcf", "bed": "a.bed", "cx": "a.cx", "per_read": "a.reads", "bam": "out.bam"}


def quarters(cpg):
    """How many molecules in four are methylated at a CpG."""
    return cpg % 5


def molecules(bases, count, chemistry, label=""):
    """Error-free reads of the whole contig, `count` of each strand."""
    for strand, (cytosine, thymine) in enumerate(["CT", "GA"]):
        for number in range(count):
            methylated = {at + strand for at in CPGS if bases[at : at + 2] == "CG" and number % 4 < quarters(at)}
            converts = [(at in methylated) == (chemistry == "taps") for at in range(len(bases))]
            read = [thymine if base == cytosine and turn else base for base, turn in zip(bases, converts, strict=True)]
            yield Read(f"{label}{strand}.{number}", 16 * strand, 0, "".join(read))


def called(folder, chemistry, reads):
    """Write every file with a profile that names a chemistry, and return the candidate alleles."""
    folder.mkdir(exist_ok=True)
    bam, fasta = write_bam(folder / "a.bam", {"chr1": BASES}, reads), write_fasta(folder / "a.fa", {"chr1": BASES})
    run, candidates = SampleRun(Compute("cpu", 1), fasta, [bam], (), STARTER_MODEL), Collector(alts_of, "alleles")
    run.profile = PLAIN_PROFILE._replace(chemistry_name=chemistry, masks={"OT": [0] * 4, "OB": [0] * 4})
    with Outputs(len(BASES)) as outputs:
        sinks = open_sinks(
            run, outputs, {name: folder / file for name, file in FILES.items()}, "s", call_command(run, {})
        )
        run.feed([*sinks.values(), candidates])
    return [allele for window in candidates.found for allele in window]


@pytest.mark.parametrize("depth", [4, 600])
@pytest.mark.parametrize("chemistry", ["taps", "bisulfite"])
def test_error_free_reads_give_no_candidate_and_the_right_beta_in_every_file(tmp_path, chemistry, depth):
    assert called(tmp_path, chemistry, list(molecules(BASES, depth, chemistry))) == []
    expected = {at + side: depth * quarters(at) // 4 for at in CPGS for side in (0, 1)}
    assert set(expected.values()) == {depth * n // 4 for n in range(5)}

    bed = rows_of(tmp_path / "a.bed")
    assert {int(row[1]): (float(row[4]), *map(int, row[6:8] + row[15:])) for row in bed} == {
        at: (mod / depth, depth - mod, mod, mod, depth - mod) for at, mod in expected.items()
    }
    assert {int(row[1]) - 1: int(row[9].split(":")[-1]) for row in rows_of(tmp_path / "a.vcf")} == expected
    report = {int(row[1]) - 1: (int(row[3]), int(row[4])) for row in rows_of(tmp_path / "a.cx")}
    assert len(report) > 3 * len(expected)
    assert report == {at: (expected.get(at, 0), depth - expected.get(at, 0)) for at in report.keys() | expected}

    methylated = dict.fromkeys(expected, 0)
    with pysam.AlignmentFile(tmp_path / "out.bam") as reads:
        for read in reads:
            for at, likelihood in next(iter(read.modified_bases.values())):
                methylated[at] += likelihood >= 128
    assert methylated == expected


def test_ts_on_the_strand_that_converts_do_not_vouch_for_a_c(tmp_path):
    """With four fragments a strand, only the other strand's four exclude a T where every C converts."""
    at = next(at for at in (*range(133, 155), *range(438, 455)) if BASES[at : at + 2] == "CA")
    qualities = {}
    for chemistry in ("taps", "bisulfite"):
        called(tmp_path / chemistry, chemistry, list(molecules(BASES, 4, chemistry)))
        [block] = [row for row in rows_of(tmp_path / chemistry / "a.g.vcf") if int(row[1]) <= at + 1 <= int(row[7][4:])]
        qualities[chemistry] = int(block[9].split(":")[1])
    assert qualities == {"taps": 24, "bisulfite": pytest.approx(12, abs=2)}  # its block holds CpGs too


@pytest.mark.parametrize("chemistry", ["taps", "bisulfite"])
@pytest.mark.parametrize("level", range(5))
def test_a_c_t_heterozygote_is_found_and_leaves_its_cpgs_beta_right(tmp_path, chemistry, level):
    at = next(at for at in CPGS if at > 30 and quarters(at) == level)
    reads = [*molecules(BASES, 40, chemistry), *molecules(edited(BASES, at, "T"), 40, chemistry, "alt")]
    assert called(tmp_path, chemistry, reads) == [(at, "T")]
    rows = [row for row in rows_of(tmp_path / "a.bed") if int(row[1]) in (at, at + 1)]
    assert rows[0][11] == "C/T"
    assert np.array([row[4] for row in rows], float) == pytest.approx(level / 4, abs=0.03)

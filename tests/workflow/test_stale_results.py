"""A result is current exactly while its inputs' contents and its settings are those that it was made from.

Each sample's reads show one SNV, at a place of its own, so the calls tell whose reads they came from.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from builders import edited, lines_of, molecules, random_bases, write_bam, write_fasta

pytest.importorskip("snakemake")
pytestmark = pytest.mark.slow

SNAKEFILE = Path(__file__).parents[2] / "workflow/Snakefile"
BASES = random_bases(2000, without_cpg=True)
SNV_AT = {"a": 500, "b": 1500}


def snakemake(folder, *options, snakefile=SNAKEFILE, status=0):
    command = [sys.executable, "-m", "snakemake", "--snakefile", snakefile, "--cores", "2", *options]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == status, done.stdout
    return done.stdout


def rules_in(output):
    """The rules that a run's output names, by their jobs' sample. Those of no sample are under the empty name."""
    found = {}
    for rule, lines in re.findall(r"rule (\w+):\n((?: +\w.*\n)+)", output):
        found.setdefault("".join(re.findall(r"wildcards: sample=(\w+)", lines)), set()).add(rule)
    return found


def plan(folder, *options, **more):
    return rules_in(snakemake(folder, "--dry-run", *options, **more))


def configure(folder, sheet=None, **settings):
    (folder / "config").mkdir(exist_ok=True)
    config = {"samples": "s.csv", "reference": "ref.fa", "device": "cpu", "threads": 1} | settings
    (folder / "config/config.yaml").write_text(json.dumps(config))
    if sheet:
        (folder / "s.csv").write_text(sheet)


def write_reads(path, at, index):
    reads = molecules(edited(BASES, at, "T" if BASES[at] != "T" else "A"), 12, centre=at)
    write_bam(path, {"chr1": BASES}, reads, index=index)


def copied(folder, to):
    """As `cp -r folder/* to` makes it: without .snakemake, and with new dates, of which the inputs' are the newest."""
    shutil.copytree(folder, to, symlinks=True, copy_function=shutil.copy, ignore=shutil.ignore_patterns(".snakemake"))
    for path in to.glob("*.*"):
        path.touch()
    return to


def replace_with_older(path, old, new):
    """The file keeps its size and its inode."""
    assert len(old) == len(new)
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    os.utime(path, (0, 0))


def called(folder, sample):
    return [int(line.split()[1]) - 1 for line in lines_of(folder / f"results/calls/{sample}.vcf.gz")]


def state_of(folder):
    return {path: path.lstat().st_mtime_ns for path in (folder / "results").rglob("*")}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A real run of two samples, whose reads have no index, and so are read through links."""
    folder = tmp_path_factory.mktemp("finished")
    write_fasta(folder / "ref.fa", {"chr1": BASES})
    for name, at in SNV_AT.items():
        write_reads(folder / f"{name}.bam", at, index=False)
    configure(folder, "sample,reads\na,a.bam\nb,b.bam\n")
    snakemake(folder)
    assert {name: called(folder, name) for name in SNV_AT} == {name: [at] for name, at in SNV_AT.items()}
    return folder


def test_a_copy_reruns_nothing_and_reads_its_own_files(finished, tmp_path):
    folder = copied(finished, tmp_path / "copy")
    snakemake(folder, "--unlock")
    assert plan(folder) == {}
    assert (folder / "results/indexes/a/0.bam").resolve() == folder / "a.bam"


def test_renamed_bams_swap_their_calls_and_a_dry_run_only_says_so(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "copy", symlinks=True)
    for old, new in (("a", "x"), ("b", "a"), ("x", "b")):
        (folder / f"{old}.bam").rename(folder / f"{new}.bam")
    before, each = state_of(folder), {"index_bam", "profile", "call", "qc"}
    assert plan(folder) == {"a": each, "b": each, "": {"compare", "html_report", "multiqc_content", "all"}}
    assert state_of(folder) == before

    # This run stops half way, and the next takes up from there.
    snakemake(folder, "--until", "profile")
    assert rules_in(snakemake(folder, "results/calls/a.vcf.gz")) == {"a": {"call"}}
    assert called(folder, "a") == [SNV_AT["b"]]
    assert [plan(folder)[name] for name in "ab"] == [{"qc"}, {"call", "qc"}]


def test_a_samples_chemistry_reruns_that_sample_alone_from_its_profile(finished, tmp_path):
    folder = copied(finished, tmp_path / "copy")
    configure(folder, "sample,reads,chemistry\na,a.bam,EM-seq\nb,b.bam,auto\n")
    assert plan(folder) == {"a": {"profile", "call", "qc"}, "": {"compare", "html_report", "multiqc_content", "all"}}


def test_a_removed_sample_leaves_the_cohorts_files_and_keeps_its_own(finished, tmp_path):
    folder = copied(finished, tmp_path / "copy")
    configure(folder, "sample,reads\na,a.bam\n")
    assert rules_in(snakemake(folder)) == {"": {"html_report", "multiqc_content", "all"}}
    assert [line.split()[0] for line in lines_of(folder / "results/status.tsv")] == ["sample", "a"]
    assert list(json.loads((folder / "results/multiqc/tapwood_stats_mqc.json").read_text())["data"]) == ["a"]
    assert not (folder / "results/cohort/relatedness.tsv").exists()
    assert called(folder, "b") == [SNV_AT["b"]]


def test_results_of_another_release_or_without_a_record_are_called_again(finished, tmp_path):
    from tapwood import __version__

    records = copied(finished, tmp_path / "copy") / "results/provenance.jsonl"
    lines = records.read_text().splitlines()
    kept = [line.replace(f'"{__version__}"', '"0.0.1"') for line in lines if "/b" not in line]
    records.write_text("\n".join(kept))
    output = snakemake(tmp_path / "copy", "--dry-run")
    assert [rules_in(output)[name] for name in "ab"] == [{"index_bam", "profile", "call", "qc"}] * 2
    assert "Tapwood 0.0.1 made results/calls/a.vcf.gz" in output
    assert "no record of what results/calls/b.vcf.gz was made from" in output


def test_a_link_to_another_file_is_made_again_and_a_result_moved_behind_one_is_kept(finished, tmp_path):
    folder = copied(finished, tmp_path / "copy")
    (folder / "results/indexes/a/0.bam").unlink()
    (folder / "results/indexes/a/0.bam").symlink_to(finished / "b.bam")
    (folder / "results/calls/b.vcf.gz").rename(tmp_path / "archived.vcf.gz")
    (folder / "results/calls/b.vcf.gz").symlink_to(tmp_path / "archived.vcf.gz")
    jobs = plan(folder)
    assert (jobs["a"], "b" in jobs) == ({"index_bam", "profile", "call", "qc"}, False)


SHEET = """sample,reads,fastq_1,regions,truth,confident,train,sex
same,same.bam,,,,,,
lanes,,lanes.fq,,,,,
panel,panel.bam,,panel.bed,,,,
known,known.bam,,,known.vcf,known.bed,no,
boy,boy.bam,,,,,,female
"""
STAGES = {"keep_evidence": True, "shards": 1, "model": "my.model", "outputs": {"cohort_vcf": True}}
FROM_PARSE = {"parse", "features", "score", "write", "qc", "called"}
MODULE = f"""
module taps:
    snakefile: "{SNAKEFILE}"
    config: json.load(open("config/config.yaml"))
    prefix: "taps"

use rule * from taps
use rule qc from taps with:
    threads: 2

rule theirs:
    input: "taps/results/status.tsv"
    output: touch("theirs.txt")
    params: config.get("theirs")
"""


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    """A module with a prefix, whose results are stand-ins that `--touch` has accepted. Its VCF's parts are gone."""
    folder = tmp_path_factory.mktemp("accepted")
    write_fasta(folder / "ref.fa", {"chr1": BASES})
    for name in ("same", "panel", "known", "boy"):
        write_reads(folder / f"{name}.bam", 500, index=True)
    (folder / "lanes.fq").write_text("@one\nAAAA\n+\nFFFF\n")
    for name in ("panel.bed", "known.bed", "known.vcf", "my.model"):
        (folder / name).write_text("chr1\t100\t900\n")
    (folder / "Snakefile").write_text("import json\n" + MODULE)
    configure(folder, SHEET, **STAGES)
    for line in re.findall("output: (.*)", snakemake(folder, "--dry-run", snakefile="Snakefile")):
        for path in (folder / name for name in line.split(", ") if ".part." not in name):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.mkdir() if path.name == "aligner" else path.write_text(path.name)
    snakemake(folder, "--touch", snakefile="Snakefile")
    return folder


def test_each_of_a_samples_inputs_and_cells_reruns_only_what_follows_it(accepted, tmp_path):
    folder = copied(accepted, tmp_path / "copy")
    replace_with_older(folder / "lanes.fq", b"AAAA", b"AACA")
    replace_with_older(folder / "panel.bed", b"900", b"800")
    replace_with_older(folder / "known.vcf", b"900", b"800")
    configure(folder, SHEET.replace(",female", ",male"), **STAGES)
    assert plan(folder, snakefile="Snakefile") == {
        "lanes": {"align", "profile", *FROM_PARSE},
        "panel": FROM_PARSE,
        "known": {"evaluate"},
        "boy": {"write", "qc", "called"},
        "": {"union", "observe", "cohort_shard", "cohort_vcf", "compare", "html_report", "multiqc_content", "all"},
    }


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        (lambda folder: replace_with_older(folder / "my.model", b"1", b"2"), {"score", "write", "qc", "called"}),
        (lambda folder: replace_with_older(folder / "ref.fa", b"A", b"N"), {"profile", *FROM_PARSE}),
        (lambda folder: (folder / "ref.fa.alt").write_text("chr1_alt\n"), {"profile", *FROM_PARSE}),
        (lambda folder: configure(folder, **STAGES, chemistry={"conversion_rate": 0.9}), FROM_PARSE - {"parse"}),
    ],
    ids=["model", "reference", "alt", "chemistry"],
)
def test_what_all_samples_share_reruns_each_from_its_own_stage(accepted, tmp_path, change, rules):
    change(folder := copied(accepted, tmp_path / "copy"))
    assert plan(folder, snakefile="Snakefile")["same"] == rules


def test_the_cohorts_vcf_loses_a_sample_though_its_parts_are_gone(accepted, tmp_path):
    folder = copied(accepted, tmp_path / "copy")
    configure(folder, SHEET.replace("same,same.bam,,,,,,\n", ""), **STAGES)
    assert plan(folder, "taps/results/cohort/cohort.vcf.gz", snakefile="Snakefile") == {
        "": {"union", "observe", "cohort_shard", "cohort_vcf"}
    }


def test_another_workflows_rules_still_go_by_dates(accepted, tmp_path):
    folder = copied(accepted, tmp_path / "copy")
    (folder / "theirs.txt").touch()
    os.utime(folder / "theirs.txt", (1, 1))
    assert plan(folder, "theirs.txt", snakefile="Snakefile") == {"": {"theirs"}}


def test_the_pat_follows_the_fasta_that_numbers_it_and_another_build_stops_the_run(finished, tmp_path):
    folder, bases = copied(finished, tmp_path / "copy"), edited(BASES, 1000, "CG")
    write_bam(folder / "a.bam", {"chr1": bases}, molecules(bases, 1, methylated=1, centre=1000, strands="T"))
    write_fasta(folder / "ref.fa", {"chr1": bases})
    write_fasta(folder / "hg.fa", {"chr1": edited(bases, 10, "ACGACGA")})
    outputs, pat = {"pat": True, "pat_reference": "hg.fa"}, "results/fragments/a.pat.gz"
    configure(folder, outputs=outputs, calling={"ml": 1}, reads={"strand_convention": "standard"})
    snakemake(folder, pat)
    assert lines_of(folder / pat) == ["chr1\t3\tC\t1"]
    replace_with_older(folder / "hg.fa", b"ACGACGA", b"ANNACGA")
    assert plan(folder, pat) == {"a": {"call"}}
    write_fasta(folder / "hg.fa", {"chr1": bases[1:]})
    assert "hg.fa: contig chr1 has 1,999 bases, but 2,000" in snakemake(folder, "--dry-run", status=1)

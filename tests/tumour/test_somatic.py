"""`tapwood somatic`, and the other commands on a tumour."""

import json
import subprocess
import zlib

import pandas as pd
import pysam
import pytest
from builders import edited, tapwood, write_bam
from epigenomes import Epigenomes
from panels import records_of
from patients import Patient

from tapwood.model.file import load_model
from tapwood.model.starter import STARTER_MODEL

PATIENT = Patient()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return PATIENT.write(tmp_path_factory.mktemp("patient"))


@pytest.fixture
def somatic(files, tmp_path):
    def run(*more, normal=files[1]):
        outputs = "-o", tmp_path / "s.vcf", "--json", tmp_path / "s.json"
        assert tapwood("somatic", files[0], *["--normal", normal] * bool(normal), "-r", files[2], *outputs, *more) == 0
        return records_of(tmp_path / "s.vcf"), json.loads((tmp_path / "s.json").read_text())

    return run


def write_vcf(path, alleles):
    lines = [f"chr1\t{at + 1}\t.\t{PATIENT.bases[at]}\t{alt}\t.\t.\t.\n" for at, alt in sorted(alleles.items())]
    path.write_text("##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n" + "".join(lines))
    return path


def test_the_planted_mutations_are_found_at_their_fraction_even_in_methylated_cpgs(somatic, tmp_path):
    records, figures = somatic()
    assert {at: record.alts[0] for at, record in records.items()} == PATIENT.somatic
    fractions = pd.Series({at: record.samples["tumour"]["AF"][0] for at, record in records.items()})
    assert fractions.groupby(PATIENT.somatic).mean().tolist() == pytest.approx([0.25, 0.25], abs=0.06)
    assert sum(record.samples["normal"]["AD"][1] for record in records.values()) <= 1
    assert sum(count for name, count in figures["spectrum"].items() if name.endswith("[C>T]G")) == len(records) // 2
    assert (figures["snvs"], figures["tumour_in_normal"], figures["warnings"]) == (len(records), 0, [])
    subprocess.run(["bcftools", "view", "-Ob", "-o", tmp_path / "s.bcf", tmp_path / "s.vcf"], check=True)


def test_with_all_the_inherited_alleles_are_listed_as_such(somatic):
    records, _ = somatic("--all")
    assert {name for at in PATIENT.germline.snvs for name in records[at].filter} <= {"Germline", "InNormal"}
    assert sum("Germline" in record.filter for record in records.values()) > 0.9 * len(PATIENT.germline.snvs)


def test_threads_and_windows_change_nothing(somatic, request):
    whole = [str(record) for record in somatic("--all", "-@", 1)[0].values()]
    request.getfixturevalue("windows_of_a_tile")
    assert [str(record) for record in somatic("--all", "-@", 3)[0].values()] == whole


def test_without_a_normal_nothing_that_could_be_inherited_passes(somatic, capsys):
    records, figures = somatic(normal=None)
    assert set() < records.keys() <= PATIENT.somatic.keys()
    assert figures["maybe_germline"] >= len(PATIENT.germline.snvs)
    assert "cannot be told from an inherited one" in capsys.readouterr().err


def test_a_normal_of_other_regions_is_warned_of_and_vouches_for_nothing(somatic, tmp_path):
    reads = [read for read in PATIENT.germline.reads() if max(read.start, read.mate_start) < 10_000]
    records, figures = somatic("--all", normal=write_bam(tmp_path / "n.bam", {"chr1": PATIENT.bases}, reads))
    assert "the normal has too few reads" in figures["warnings"][0]
    assert {name for at in PATIENT.germline.snvs if at > 11_000 for name in records[at].filter} == {"MaybeGermline"}


def test_some_tumour_in_the_normal_is_allowed_for(somatic, tmp_path):
    stray = PATIENT.cells.reads(depth=3)
    for read in stray:
        read.name += "t"
    normal = write_bam(tmp_path / "n.bam", {"chr1": PATIENT.bases}, stray + PATIENT.germline.reads(depth=50))
    records, figures = somatic(normal=normal)
    assert len(records.keys() & PATIENT.somatic.keys()) == len(records) >= len(PATIENT.somatic) - 1
    assert 0.04 <= figures["tumour_in_normal"] <= 0.2


def test_known_mutations_give_the_tumour_fraction(somatic, tmp_path):
    known = write_vcf(tmp_path / "known.vcf", PATIENT.somatic)
    records, figures = somatic("--mutations", known, "--molecules", tmp_path / "m.bed")
    low, high = figures["tumour_fraction"]["interval"]
    shown = [record.samples[0]["AD"] for record in records.values()]
    assert 0.25 < low < 2 * sum(alts for _, alts in shown) / sum(map(sum, shown)) < high < 0.7
    counted = pd.read_csv(tmp_path / "m.bed", sep="\t", index_col="start")
    assert counted.alt_molecules.to_dict() == {at: record.samples[0]["AD"][1] for at, record in records.items()}


def test_explain_shows_the_normal_and_the_verdict(files, capsys):
    for at, words in (min(PATIENT.somatic), "PASS: "), (min(PATIENT.germline.snvs), "rejected as Germline: "):
        assert tapwood("explain", files[0], "--normal", files[1], "-r", files[2], "-l", f"chr1:{at + 1}") == 0
        [line] = [line for line in capsys.readouterr().out.splitlines() if words in line]
        assert line.endswith("fragments in the normal")


def test_evaluate_scores_the_calls_against_a_truth_without_genotypes(somatic, files, tmp_path):
    somatic()
    (bed := tmp_path / "all.bed").write_text(f"chr1\t0\t{len(PATIENT.bases)}\n")
    truth = write_vcf(tmp_path / "truth.vcf", PATIENT.somatic | {PATIENT.bases.index("G", 700): "C"})
    words = "-r", files[2], "--truth", truth, "--confident", bed, "--json", tmp_path / "e.json"
    assert tapwood("evaluate", tmp_path / "s.vcf", *words) == 0
    counts = json.loads((tmp_path / "e.json").read_text())["snv"]["allele"]
    assert (counts["tp"], counts["fp"], counts["fn"]) == (len(PATIENT.somatic), 0, 1)


@pytest.mark.slow
def test_a_model_that_is_trained_with_the_germline_serves_only_for_tumours(somatic, demo, files, tmp_path, capsys):
    header, *lines = subprocess.check_output(["bcftools", "view", demo / "control.truth.vcf.gz"], text=True).split(
        "\ndemo"
    )
    for name, some in ("somatic", lines[::2]), ("germline", lines[1::2]):
        (tmp_path / f"{name}.vcf").write_text("\ndemo".join([header, *some]).rstrip() + "\n")
    truth = "--truth", tmp_path / "somatic.vcf", "--germline", tmp_path / "germline.vcf"
    words = "--confident", demo / "control.confident.bed", "--trees", 10, "-o", (model := tmp_path / "m.tapwood")
    assert tapwood("train", demo / "control.bam", "-r", demo / "reference.fa", *truth, *words) == 0
    assert load_model(model).purpose == "somatic"
    assert somatic("--model", model)[0].keys() <= PATIENT.somatic.keys()
    assert tapwood("call", files[0], "-r", files[2], "--model", model, "-o", tmp_path / "g.vcf") == 1
    assert "a somatic model, which cannot call germline variants" in capsys.readouterr().err


def test_another_persons_normal_is_named(tmp_path, capsys):
    one = Epigenomes.at_random(30_000, spacing=100)
    bam, fasta = one.write(tmp_path, one.reads())
    other = write_bam(tmp_path / "other.bam", {"chr1": one.bases}, Epigenomes(one.bases, {}).reads())
    assert tapwood("somatic", bam, "--normal", other, "-r", fasta, "-o", tmp_path / "s.vcf") == 0
    assert "it is another person's" in capsys.readouterr().err


def test_mistakes_are_refused_with_their_cause(files, tmp_path, capsys):
    (copy := tmp_path / "germline.tapwood").write_bytes(STARTER_MODEL.read_bytes())
    for more, cause in (
        (("--normal", files[0]), "is both the tumour and the normal"),
        (("--molecules", tmp_path / "m.bed"), "add --mutations"),
        (("--model", copy), "a germline model, which cannot call somatic variants"),
        (("--normal", files[1], "--segments", files[1]), "normal.bam"),
    ):
        assert tapwood("somatic", files[0], "-r", files[2], "-o", tmp_path / "s.vcf", *more) == 1
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "s.vcf").exists()


def test_snvs_that_are_planted_in_a_real_plasma_pass_from_one_percent(real_data, tmp_path):
    folder, planted = real_data / "cfdna-umi-panel", {13_828_883: ("T", 0.012), 137_297_690: ("T", 0.05)}
    with (
        pysam.AlignmentFile(folder / "reads.bam") as reads,
        pysam.AlignmentFile(tmp_path / "a.bam", "wb", template=reads) as out,
    ):
        for read in reads:
            for at, (alt, share) in planted.items():
                if abs(read.reference_start - at) < 200 and zlib.crc32(read.query_name.encode()) < share * 2**32:
                    for offset in [offset for offset, place in read.get_aligned_pairs(True) if place == at]:
                        qualities, read.query_sequence = read.query_qualities, edited(read.query_sequence, offset, alt)
                        read.query_qualities = qualities
            out.write(read)
    pysam.index(str(tmp_path / "a.bam"))
    assert tapwood("somatic", tmp_path / "a.bam", "-r", folder / "ref.fa.gz", "-o", tmp_path / "a.vcf") == 0
    assert records_of(tmp_path / "a.vcf").keys() >= planted.keys()


def test_a_real_plasmas_counts_agree_with_another_pipelines(real_data, tmp_path):
    folder = real_data / "cfdna-umi-panel"
    words = "-r", folder / "ref.fa.gz", "--mutations", folder / "monitoring.vcf", "--molecules", tmp_path / "m.bed"
    assert tapwood("somatic", folder / "reads.bam", *words) == 0
    ours = pd.read_csv(tmp_path / "m.bed", sep="\t", index_col="end")
    for row in pd.read_csv(folder / "expected-monitoring.tsv", sep="\t").itertuples():
        assert ours.ref_molecules[row.POS] == pytest.approx(
            row.REF_COUNT, rel=0.55 if row.REF + row.ALT == "CT" else 0.3
        )
        assert ours.alt_molecules[row.POS] <= row.ALT_COUNT + 1

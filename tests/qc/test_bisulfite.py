"""The QC of bisulfite libraries, and of plants and neurons in either chemistry."""

import re

import pytest
from builders import write_bam, write_fasta
from libraries import NEURON, PLANT, Library

from tapwood.chemistry.rates import BISULFITE, CHEMISTRIES
from tapwood.cohort.panel import read_panel
from tapwood.cohort.relatedness import relate
from tapwood.engine.sample_run import SampleRun
from tapwood.genome.reference import Reference
from tapwood.genome.regions import parse_regions
from tapwood.model.starter import STARTER_MODEL
from tapwood.output.files import Outputs
from tapwood.qc.table import headline_depth
from tapwood.runtime.device import Compute
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulatedChemistry, SimulationSettings
from tapwood.sinks.files import open_sinks

pytestmark = pytest.mark.slow

SOMATIC = {"CG.": 0.8}


def after_bisulfite(betas, efficiency=0.995, over_conversion=0.02, **more):
    return Library(betas, chemistry=(over_conversion, efficiency), **more)


def of_conversion(summary):
    return [reason for reason in summary["reasons"] if re.match("(over-)?conversion|background", reason)]


@pytest.mark.parametrize(
    ("efficiency", "over", "status"), [(0.995, 0.02, "pass"), (0.965, 0.09, "warn"), (0.9, 0.02, "fail")]
)
def test_lambda_gives_the_efficiency_and_puc19_the_over_conversion(qc, tmp_path, capsys, efficiency, over, status):
    methylomes, contigs, reads = {"chr1": SOMATIC, "lambda": {}, "pUC19": {"CG.": 1}}, {}, []
    for seed, (contig, betas) in enumerate(methylomes.items()):
        library = after_bisulfite(betas, efficiency, over, length=4000, spacing=10_000, seed=seed)
        for read in (own := library.reads()):
            read.contig, read.name = contig, contig + read.name
        contigs[contig], reads = library.bases, reads + own
    files = write_bam(tmp_path / "a.bam", contigs, reads), write_fasta(tmp_path / "a.fa", contigs)
    found = qc(*files, "--unmethylated-control", "lambda", "--methylated-control", "pUC19")
    assert (found["chemistry"], found["library"], found["status"]) == ("bisulfite", "directional", status)
    assert (found["background_rate"], found["conversion_rate"]) == pytest.approx((efficiency, over), abs=0.012)
    assert len(of_conversion(found)) == (efficiency < 0.98) + (over > 0.05)
    table = capsys.readouterr().out
    assert re.search(rf"^Conversion efficiency +{found['background_rate']:.2%} .*from the control", table, re.M)
    assert re.search(rf"^Over-conversion +{found['conversion_rate']:.1%} ", table, re.M)
    assert not re.search("^Background", table, re.M)
    curve = found["m_bias"]["OT"]["read1_5prime"]["beta"][:40]
    assert sum(curve) / len(curve) == pytest.approx(0.8 * (1 - over) + 0.2 * (1 - efficiency), abs=0.05)


@pytest.mark.parametrize("efficiency", [0.995, 0.96])
def test_without_a_control_the_cpcs_show_a_poor_conversion(qc, tmp_path, efficiency):
    found = qc(*after_bisulfite(SOMATIC, efficiency, length=6000).write(tmp_path))
    assert (found["background_source"], found["background_rate"]) == ("CpC", pytest.approx(efficiency, abs=0.005))
    assert [reason[:21] for reason in of_conversion(found)] == ["conversion efficiency"] * (efficiency < 0.98)


@pytest.mark.parametrize("make", [Library, after_bisulfite])
@pytest.mark.parametrize("betas", [PLANT, {**NEURON, "CC.": 0.012}], ids=["plant", "neuron"])
def test_methylation_outside_cpgs_is_no_fault_of_the_conversion(qc, tmp_path, capsys, make, betas):
    found = qc(*make(betas, length=6000).write(tmp_path))
    assert (of_conversion(found), found["background_rate"] is None) == ([], betas is PLANT)
    shown = float(re.search(r"^CHG +([\d.]+)%", capsys.readouterr().out, re.M)[1])
    assert shown == pytest.approx(50 if betas is PLANT else 3.5, abs=3)


@pytest.mark.parametrize(("x", "sex"), [(20, "female"), (10, "male")])
def test_sex_is_inferred_from_depth(qc, tmp_path, x, sex):
    library, reads = after_bisulfite(SOMATIC, length=6000), []
    for contig, depth in {"chr1": 20, "chrX": x}.items():
        for read in (own := library.reads(depth)):
            read.contig, read.name = contig, contig + read.name
        reads += own
    contigs = dict.fromkeys(("chr1", "chrX"), library.bases)
    files = write_bam(tmp_path / "a.bam", contigs, reads), write_fasta(tmp_path / "a.fa", contigs)
    assert qc(*files)["inferred_sex"] == sex


def simulated(demo, path, person, depth, escaped=0, **more):
    reference, chemistry = (
        Reference(demo / "reference.fa"),
        SimulatedChemistry(*CHEMISTRIES[BISULFITE], escaped=escaped),
    )
    settings, regions = (
        SimulationSettings(depth=depth, chemistry=chemistry, **more),
        parse_regions(["demo1"], reference),
    )
    simulate_sample(reference, demo / f"{person}.truth.vcf.gz", path, regions=regions, settings=settings)
    return path


@pytest.mark.parametrize("share", [0, 0.1])
def test_a_mixture_of_two_people_is_measured(demo, qc, tmp_path, share):
    parts = [demo / "bisulfite.bam"]
    parts += [simulated(demo, tmp_path / "a.bam", "control", 25 * share / (1 - share))] if share else []
    found = qc(parts, demo / "reference.fa", "-l", "demo1")
    assert found["contamination"] == pytest.approx(share, rel=1 / 3, abs=0.005)
    assert (found["status"] == "pass") == (share == 0)


def test_escaped_molecules_are_warned_of(demo, qc, tmp_path):
    found = qc(simulated(demo, tmp_path / "a.bam", "patient", 12, escaped=0.05), demo / "reference.fa", "-l", "demo1")
    assert found["escaped_share"] == pytest.approx(0.05, abs=0.015)
    assert any("escaped conversion" in reason for reason in found["reasons"])
    assert not of_conversion(found)


def test_rrbs_passes_though_it_covers_little_of_its_region(demo, qc, tmp_path):
    reads = simulated(demo, tmp_path / "a.bam", "patient", 40, protocol="rrbs")
    found = qc(reads, demo / "reference.fa", "-l", "demo1:1-100000")
    assert found["targets"]["lost"] > 0.5
    assert (found["library"], found["reasons"]) == ("directional, RRBS", [])


def test_stray_reads_do_not_set_the_depth_of_rrbs():
    summary = {"depth": {"median": 1, "histogram": [0, 600, *[0] * 18, 400]}, "targets": None}
    assert [headline_depth(summary | {"digested": digested}) for digested in (False, True)] == [1, 20]


def test_each_real_tumour_is_matched_to_its_own_normal(real_data, tmp_path):
    folder, names = real_data / "bisulfite-tumours", ["CRC1", "NORM1", "CRC2", "NORM2"]
    for name in names:
        run = SampleRun(Compute("cpu"), folder / "ref.fa.gz", [folder / f"{name}.bam"], model_path=STARTER_MODEL)
        with Outputs(run.reference.longest) as outputs:
            run.feed(open_sinks(run, outputs, {"fingerprint": tmp_path / f"{name}.npz"}).values())
    pairs = relate(read_panel([tmp_path / f"{name}.npz" for name in names]).copies)
    assert [pair.is_one_person(False) for pair in pairs] == [
        names[pair.first][-1] == names[pair.second][-1] for pair in pairs
    ]

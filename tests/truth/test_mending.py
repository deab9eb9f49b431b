"""Names that a VCF's header lacks, and QUALs that are no number."""

import json
from pathlib import Path

import pysam
import pytest
from builders import tapwood

from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.truth.labels import TRUE, TruthSet
from tapwood.truth.variants import read_variants

CHROM, QUAL, FILTER, INFO, FORMAT = 0, 5, 6, 7, 8


@pytest.fixture(params=["whole", "tbi", "csi"])
def read_edited(request, write_vcf, reference):
    """Read three SNVs, with one column of the last replaced, from the whole file or through an index."""

    def read(column, text):
        path = write_vcf("1 A T 1/1 PASS 60", "3 C T 0/1 PASS 50", "5 T A 0/1:0.5 PASS 40", contigs={"chr1": 40})
        *lines, last = path.read_text().splitlines()
        cells = last.split("\t")
        cells[column] = text
        path.write_text("\n".join([*lines, "\t".join(cells), ""]))
        if request.param != "whole":
            path = Path(pysam.tabix_index(str(path), preset="vcf", csi=request.param == "csi"))
        return read_variants(path, reference, Regions({"chr1": [(0, 10)]})).snvs

    return read


@pytest.mark.parametrize("name", ["new", "NearIndel,StrandBias", "QD<2", "FS>60;low", '"a', "[a", "a b", "é"])
@pytest.mark.parametrize(("column", "text", "copies"), [(FILTER, "{}", 0), (INFO, "{}=1", 1), (FORMAT, "GT:{}", 1)])
@pytest.mark.slow
def test_a_name_that_the_header_lacks_is_no_damage(read_edited, name, column, text, copies):
    assert read_edited(column, text.format(name)).copies.tolist() == [2, 1, copies]


def test_a_contig_that_the_header_and_the_reference_lack_is_passed_over(read_edited):
    assert read_edited(CHROM, "HLA-A*01:01").copies.tolist() == [2, 1]


@pytest.mark.parametrize(("text", "quality"), [(".", -1), ("NaN", -1), ("+1.5E1", 15), (".5", 0.5), ("7.", 7)])
def test_a_qual_may_be_any_number_or_missing(read_edited, text, quality):
    assert read_edited(QUAL, text).quality.fillna(-1).tolist() == [60, 50, quality]


@pytest.mark.parametrize("text", ["NA", "6,5", "", "3x", "1.2.3", "PASS"])
def test_a_qual_that_is_no_number_is_refused_with_its_line(read_edited, text):
    with pytest.raises(TapwoodError, match=f"calls.vcf.*, line 9: QUAL '{text}' at chr1:5 is no number"):
        read_edited(QUAL, text)


def test_a_truth_set_may_hold_any_qual(candidates, write_vcf, write_bed, reference, tmp_path):
    truth, confident = write_vcf("3 C T 0/1 PASS NA", "5 T A 0/1 PASS high", name="truth.vcf"), write_bed((0, 40))
    assert TruthSet(truth, confident, reference).label("chr1", candidates("3 C T", "5 T A")).tolist() == [TRUE, TRUE]

    calls, figures = write_vcf("3 C T 0/1 PASS 9", "5 T A 0/1 NearIndel,StrandBias 9"), tmp_path / "figures.json"
    options = ["-r", reference.path, "--truth", truth, "--confident", confident, "--json", figures]
    assert tapwood("evaluate", calls, *options) == 0
    found = json.loads(figures.read_text())["snv"]["genotype"]
    assert (found["precision"], found["recall"]) == (1, 0.5)

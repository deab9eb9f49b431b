import numpy as np
import pysam
import pytest

from tapwood.chemistry.rates import Chemistry
from tapwood.hts.tabix import BED_COLUMNS
from tapwood.output.files import Outputs
from tapwood.output.header import Provenance, vcf_header
from tapwood.output.pieces import make_piece
from tapwood.output.text import Lines, put_decimal
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.errors import TapwoodError


def bed_lines(contig, positions):
    lines = [f"{contig}\t{at}\t{at + 1}\n".encode() for at in positions]
    return Lines(np.frombuffer(b"".join(lines), np.uint8), np.cumsum([0, *map(len, lines)]), positions)


@pytest.mark.parametrize(("length", "suffix"), [(1 << 29, "tbi"), (2_000_000_000, "csi")])
def test_htslib_finds_any_range_through_our_index(tmp_path, length, suffix):
    rng, path = np.random.default_rng(0), tmp_path / "a.bed.gz"
    dense, sparse = rng.integers(0, 200_000, 20_000), rng.integers(0, length, 50)
    contigs = {"b:1": np.sort(np.concatenate([dense, sparse, [length - 1]])), "a": np.array([16_383, 16_384])}
    with Outputs(length) as outputs:
        sink = outputs.open(path, "#chr\tstart\tend\n", BED_COLUMNS)
        for contig, positions in contigs.items():
            for some in np.array_split(positions, 3):
                sink.add(contig, make_piece(bed_lines(contig, some), compressed=True))

    with pysam.TabixFile(str(path), index=f"{path}.{suffix}") as file:
        assert file.contigs == list(contigs)
        for contig, positions in contigs.items():
            for start in [0, 16_384, *rng.choice(positions, 20).tolist(), *sparse[:5].tolist(), length - 1]:
                end = min(start + int(rng.integers(1, 40_000)), length)
                found = [int(line.split()[1]) for line in file.fetch(contig, start, end)]
                assert found == positions[(start <= positions) & (positions < end)].tolist()


def test_an_earlier_index_of_the_other_kind_is_removed(tmp_path):
    (tmp_path / "a.bed.gz.csi").write_text("stale")
    with Outputs(100) as outputs:
        outputs.open(tmp_path / "a.bed.gz", "#\n", BED_COLUMNS)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.bed.gz", "a.bed.gz.tbi"]


@pytest.mark.parametrize(("value", "text"), [(0, "0"), (1, "1"), (5 / 6, "0.8333"), (0.05, "0.05"), (0.99996, "1")])
def test_decimals_are_rounded_and_have_no_trailing_zeros(value, text):
    out = np.zeros(20, np.uint8)
    assert out[1 : put_decimal(out, 0, 9, value, 10_000)].tobytes().decode() == text


def test_a_users_text_cannot_add_a_header_line_or_a_column():
    made = Provenance("s", "tapwood call 'a\n##INFO=x'", "0", ParseSettings(), Chemistry())
    assert "\n##INFO=x" not in vcf_header({"chr1": 5}, made)
    with pytest.raises(TapwoodError, match="sample name"):
        vcf_header({"chr1": 5}, made._replace(sample="a\tb"))

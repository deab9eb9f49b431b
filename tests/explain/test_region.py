import collections
import re

import pytest
from builders import tapwood
from libraries import rows_of


def test_a_region_is_drawn_with_the_fragments_of_the_table(two_epigenomes, tmp_path, capsys):
    _, bam, fasta, folder = two_epigenomes
    assert tapwood("explain", bam, "-r", fasta, "-l", "chr1:8801-9100", "--plot", tmp_path / "a.svg") == 0
    expected = collections.defaultdict(list)
    for row in rows_of(folder / "reads.bed.gz"):
        places = [int(row[1]) + int(offset) for offset in row[9].split(",") if offset != "."]
        if states := "".join(state for at, state in zip(places, row[10], strict=False) if 8_799 <= at < 9_100):
            title = "no haplotype" if row[11] == "." else f"phase set {row[12]}, haplotype {row[11]}"
            expected[title].append(states.translate(str.maketrans("MU", "●○")))
    groups = {text.split(":")[0]: text for text in capsys.readouterr().out.split("\n\n")[1:]}
    assert groups.keys() == expected.keys()
    assert len(groups) >= 2
    for title, text in groups.items():
        assert f": {len(expected[title])} fragment" in text
        assert sorted(shown.replace("─", "") for shown in re.findall("[●○][●○─]*", text)) == sorted(expected[title])
    assert "haplotype 2" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(("region", "status", "message"), [("chr1", 1, "too long"), ("chr1:19990-19991", 0, "no frag")])
def test_a_region_that_cannot_be_drawn_says_why(two_epigenomes, capsys, region, status, message):
    assert tapwood("explain", two_epigenomes[1], "-r", two_epigenomes[2], "-l", region) == status
    assert message in "".join(capsys.readouterr())

"""Where our own aligner puts reads whose origins are known, and how sure it says it is."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pysam
import pytest
from builders import edited, random_bases, write_fasta
from fastq_lanes import ends_of, fastq, hard_fragments, hard_genome, mutated, paired, run
from libraries import mirror

from tapwood.align.settings import AlignSettings
from tapwood.runtime.errors import TapwoodError

GENOME = random_bases(8000, 21)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def singles(contigs, reads, adapters=()):
    """The primary record of each read, by name."""
    write_fasta(Path("ref.fa"), contigs)
    return {name: read for name, [read] in run([fastq("a.fq", reads.items())], adapters=adapters)[0].items()}


def pairs(contigs, fragments):
    write_fasta(Path("ref.fa"), contigs)
    return run(paired(fragments), mark=False)[0]


def match(base, reference):
    return 1 if base == reference or base + reference == "TC" else -4


def best_score(read, text):
    """A full dynamic program, in which a gap costs 6.5 and a half for each base, and a clipped end 5."""
    best, above, inserted = -99, [-99] * (len(text) + 1), [-99] * (len(text) + 1)
    for i, base in enumerate(read):
        row, deleted = [-99], -99
        for j, reference in enumerate(text, 1):
            matched = max(above[j - 1], -5 * (i > 0)) + match(base, reference)
            inserted[j], deleted = max(inserted[j] - 0.5, above[j] - 7), max(deleted - 0.5, row[-1] - 7)
            row.append(max(matched, inserted[j], deleted))
            best = max(best, matched - 5 * (i < len(read) - 1))
        above = row
    return best


def score_of(record, read):
    """The score of a forward record's CIGAR."""
    gaps = [size for kind, size in record.cigartuples if kind in (pysam.CINS, pysam.CDEL)]
    score = sum(match(read[at], GENOME[place]) for at, place in record.get_aligned_pairs(matches_only=True))
    return score - sum(6.5 + size / 2 for size in gaps) - 5 * record.cigarstring.count("S")


def test_alignments_score_as_well_as_a_full_dynamic_program():
    random, reads = np.random.default_rng(1), {}
    for start in range(100, 7000, 115):
        read = GENOME[start : start + 130]
        for _ in range(random.integers(1, 3)):
            at, size = random.integers(4, 96), random.integers(1, 5)
            read = read[:at] + (read[at + size :] if random.random() < 0.5 else random_bases(size, start) + read[at:])
        reads[str(start)] = re.sub("C(?=G|$)", "T", mutated(read[:100], random.integers(4), random))
    found, exact = singles({"chr1": GENOME}, reads), 0
    for name, read in reads.items():
        best, score = best_score(read, GENOME[int(name) - 20 : int(name) + 140]), score_of(found[name], read)
        assert best - 3 <= score <= best  # No gap is tried for two mismatches that lie apart.
        exact += score >= int(best)
    assert exact >= len(reads) - 2


@pytest.mark.parametrize("strand", [str, mirror])
def test_an_indel_is_left_aligned_on_either_strand_and_a_long_one_is_crossed(strand):
    genome = edited(edited(GENOME, 1059, "GAAAAAAAAG"), 2059, "A" + "TTTCTT" + "A")
    genome = edited(edited(edited(genome, 3074, "A"), 3124, "G"), 4069, "A")
    reads = {
        "deleted": genome[1000:1064] + genome[1066:1150],
        "inserted": genome[1000:1064] + "A" + genome[1064:1150],
        "past_a_c": genome[2000:2064] + genome[2065:2150],
        "long_deletion": genome[3000:3075] + genome[3125:3200],
        "long_insertion": genome[4000:4070] + random_bases(29, 2) + "G" + genome[4070:4120],
    }
    found = singles({"chr1": genome}, {name: strand(read) for name, read in reads.items()})
    assert {name: read.cigarstring for name, read in found.items()} == {
        "deleted": "60M2D88M",
        "inserted": "60M1I90M",
        "past_a_c": "64M1D85M",
        "long_deletion": "75M50D75M",
        "long_insertion": "70M30I50M",
    }
    assert {read.is_reverse for read in found.values()} == {strand is mirror}


@pytest.mark.parametrize("length", [35, 50, 64, 128, 300, 1000])
def test_reads_of_any_length_are_placed_on_many_contigs_up_to_their_ends(length):
    contigs = {f"c{n}": random_bases(length + 20 + 7 * n, 100 + n) for n in range(40)}
    reads, expected = {}, {}
    for name, bases in contigs.items():
        reads |= {f"{name}a": bases[:length], f"{name}b": mirror(bases[-length:])}
        expected |= {f"{name}a": (name, 0, f"{length}M"), f"{name}b": (name, len(bases) - length, f"{length}M")}
    found = singles(contigs, reads)
    assert {name: (r.reference_name, r.reference_start, r.cigarstring) for name, r in found.items()} == expected


def test_a_read_is_clipped_at_its_contigs_end_and_crosses_an_n():
    contigs = {"a": GENOME[:1000], "b": edited(GENOME[1000:2000], 500, "N")}
    reads = {"end": GENOME[901:1001], "start": mirror(GENOME[999:1099]), "n": GENOME[1450:1550]}
    reads["own_n"] = edited(GENOME[300:400], 50, "NNN").lower()
    found = singles(contigs, reads)
    assert [(read.reference_name, read.reference_start, read.cigarstring) for read in map(found.get, reads)] == [
        ("a", 901, "99M1S"),
        ("b", 0, "1S99M"),
        ("b", 450, "100M"),
        ("a", 300, "100M"),
    ]
    assert (found["n"].get_tag("MD"), found["own_n"].query_sequence) == ("50N49", reads["own_n"].upper())


def test_a_read_that_is_too_long_is_refused_with_the_cure():
    with pytest.raises(TapwoodError, match=r"a\.fq: a read has 1,001 bases.*choose the aligner minibwa"):
        singles({"chr1": GENOME}, {"x": GENOME[:1001]})


@pytest.mark.parametrize("copies", [2, 5, 700])
def test_equal_copies_share_their_reads_evenly_at_mapq_0(copies):
    element = random_bases(150, 5)
    genome = "".join(random_bases(50, 100 + n) + element for n in range(copies))
    found = singles({"chr1": genome}, {f"r{n}": element[20:120] for n in range(400)})
    assert {(read.mapping_quality, read.reference_start % 200) for read in found.values()} == {(0, 70)}
    groups = min(copies, 5)
    shares = Counter(read.reference_start // 200 * groups // copies for read in found.values())
    assert [shares[group] / 400 for group in range(groups)] == pytest.approx([1 / groups] * groups, abs=0.1)


def test_mapq_grows_with_what_tells_a_copy_from_the_next_best():
    element = random_bases(400, 6).replace("C", "A")
    other = element
    for at in (50, 230, 270):
        other = edited(other, at, "G" if element[at] != "G" else "A")
    reads = {"none": element[100:200], "one": element[:100], "two": element[200:300]}
    found = singles({"chr1": GENOME + element, "chr2": other}, reads)
    assert [found[name].mapping_quality for name in reads] == [0, 20, 40]
    assert [found[name].reference_name for name in ("one", "two")] == ["chr1"] * 2


def test_a_read_in_a_crowd_of_copies_is_placed_by_its_mate_or_by_its_own_variants():
    random, element = np.random.default_rng(7), random_bases(200, 7)
    units = [random_bases(300, 100 + n) + (element if n % 2 else mutated(element, 14, random)) for n in range(600)]
    fragments = [ends_of(f"mate{n}", units[n][150:450]) for n in range(1, 600, 20)]
    fragments += [ends_of(f"own{n}", units[n][310:490]) for n in range(0, 600, 20)]
    usual = [ends_of(f"usual{n}", GENOME[20 * n :][: 180 + n % 130]) for n in range(260)]
    found = pairs({"chr1": "".join(units), "chr2": GENOME}, fragments + usual)
    for (name, _), _ in fragments:
        first, second = found[name]
        assert first.reference_start // 500 == second.reference_start // 500 == int(re.sub(r"\D", "", name))
        assert min(first.mapping_quality, second.mapping_quality) >= 20


def test_a_mate_without_a_seed_is_rescued_and_junk_stays_beside_its_mate():
    noisy = re.sub("(.{7})(.)(.{7})", lambda part: part[1] + mirror(part[2]) + part[3], GENOME[1200:1300])
    fragments = [ends_of("noisy", GENOME[1000:1200] + noisy), ends_of("junk", GENOME[3000:3200] + random_bases(100, 8))]
    found = pairs({"chr1": GENOME}, fragments)
    assert [(read.flag, read.reference_start, read.cigarstring) for read in found["noisy"]] == [
        (99, 1000, "100M"),
        (147, 1200, "100M"),
    ]
    assert [(read.flag, read.reference_start) for read in found["junk"]] == [(73, 3000), (133, 3000)]
    assert singles({"chr1": GENOME}, {"x": noisy})["x"].is_unmapped


def test_a_split_read_gets_a_supplementary_record_and_each_names_the_other():
    contigs = {"a": edited(GENOME[:4000], 590, "AA"), "b": edited(GENOME[4000:], 1060, "CC")}
    read = contigs["a"][500:590] + "G" + mirror(contigs["b"][1000:1059])
    primary = singles(contigs, {"x": read})["x"]
    with pysam.AlignmentFile("s.bam") as file:
        [other] = [record for record in file if record.is_supplementary]
    assert (primary.reference_name, primary.cigarstring, other.reference_name, other.flag) == ("a", "90M60S", "b", 2064)
    for record, part in (primary, other), (other, primary):
        fields = part.reference_name, part.reference_start + 1, "+-"[part.is_reverse], part.cigarstring, 60, 0
        assert record.get_tag("SA") == ",".join(map(str, fields)) + ";"


def test_a_tail_of_gs_is_trimmed_and_a_read_of_only_gs_does_not_cost_its_mate():
    genome = edited(GENOME, 1062, "ACATCATA")
    tailed = [("tail", genome[1000:1070] + "G" * 12 + "A" + "G" * 17), ("tail", mirror(genome[1200:1300]))]
    found = pairs({"chr1": genome}, [tailed, [("dark", genome[2000:2100]), ("dark", "G" * 100)]])
    assert [read.cigarstring for read in found["tail"] + found["dark"]] == ["70M", "100M", "100M", None]


@pytest.mark.parametrize("convertible", ["C(?=G)", "C"], ids=["in CpGs", "anywhere"])
def test_no_place_and_no_mapq_depends_on_methylation(convertible):
    """Each molecule is read with none, some and all of its cytosines converted, under one name."""
    genome, random, outcomes = hard_genome(), np.random.default_rng(3), []
    text = genome["chr2"] + mirror(genome["chr2"])
    molecules = [text[start : start + 250] for start in random.integers(0, len(text) - 250, 300)]
    background = [ends_of(f"b{n}", re.sub(convertible, "T", GENOME[n : n + 250])) for n in range(0, 4000, 20)]
    for share in (0, 0.5, 1):
        converted = [re.sub(convertible, lambda _: "CT"[int(random.random() < share)], each) for each in molecules]  # noqa: B023
        fragments = background + [ends_of(f"m{n}", molecule) for n, molecule in enumerate(converted)]
        found = pairs(genome | {"other": GENOME}, fragments)
        outcomes.append(
            {
                name: [(r.reference_end if r.is_reverse else r.reference_start, r.mapping_quality) for r in found[name]]
                for name in found
            }
        )
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert len({mapq for reads in outcomes[0].values() for _, mapq in reads}) > 5


@pytest.mark.slow
def test_samtools_works_out_the_same_nm_md_and_mates_for_hard_reads():
    genome = hard_genome()
    found = pairs(genome, hard_fragments(genome, 1200))
    Path("md.bam").write_bytes(pysam.calmd("-b", "s.bam", "ref.fa"))
    pysam.sort("-n", "-o", "named.bam", "md.bam", catch_stdout=False)
    pysam.fixmate("named.bam", "fixed.bam", catch_stdout=False)

    def ns_on_ns(read):
        aligned = read.get_aligned_pairs(matches_only=True)
        return sum(read.query_sequence[offset] == genome[read.reference_name][at] == "N" for offset, at in aligned)

    def described(read, excused=0):
        """To calmd alone, an N on an N is a mismatch. We follow Picard."""
        tags = {tag: read.get_tag(tag) for tag in ("NM", "MD", "MC") if read.has_tag(tag) and read.get_tag(tag) != "*"}
        if ns_on_ns(read):
            tags |= {"NM": tags["NM"] - excused, "MD": None}
        return read.flag, read.reference_start, read.next_reference_start, read.template_length, tags

    with pysam.AlignmentFile("fixed.bam") as file:
        for read in (read for read in file if not read.is_supplementary):
            assert described(read, ns_on_ns(read)) == described(found[read.query_name][read.is_read2])
    assert sum(bool(re.search("[ID]", reads[0].cigarstring or "")) for reads in found.values()) > 150


def test_short_matches_count_by_their_information_and_overlapping_mates_count_once():
    """Random reads find such matches in a genome. A T also matches a C, so it tells less than another base."""
    pyrimidines, others = "TTCTTTTCCTTTCTTCTTTTACTTTCCTTGTT", "GACGAGCAGGAGCAAGCGAGGAGACAAGGCAG"
    genome = {"chr1": edited(edited(GENOME, 1000, pyrimidines), 2000, others) + random_bases(2_000_000, 9)}
    junk = "A" * 60
    reads = {"poor": junk + pyrimidines.replace("C", "T") + junk, "telling": junk + others + junk}
    found = singles(genome, reads)
    assert (found["poor"].is_unmapped, found["telling"].reference_start) == (True, pytest.approx(2000, abs=3))
    short = pyrimidines[5:].replace("C", "T", 3)
    alone = singles(genome, {"x": short})["x"].mapping_quality
    assert [read.mapping_quality for read in pairs(genome, [ends_of("x", short)])["x"]] == [alone] * 2
    assert 0 < alone < 40


def test_a_run_of_n_in_the_reference_makes_no_indel():
    found = singles({"chr1": edited(GENOME, 1065, "N" * 20)}, {"x": GENOME[1000:1150]})
    assert (found["x"].cigarstring, found["x"].get_tag("NM")) == ("150M", 20)


def test_an_end_that_looks_like_an_adapter_is_trimmed_alike_whatever_its_methylation_and_only_if_the_mate_agrees():
    genome = {"chr1": edited(GENOME, 1092, "CCGTCTCT")}
    molecules = {name: edited(genome["chr1"][1000:1300], 93, base) for name, base in zip("um", "CT", strict=True)}
    found = singles(genome, {name: molecule[:100] for name, molecule in molecules.items()}, AlignSettings.adapters)
    assert [read.cigarstring for read in found.values()] == ["92M"] * 2
    found = pairs(genome, [ends_of(*each) for each in molecules.items()])
    assert [reads[0].cigarstring for reads in found.values()] == ["100M"] * 2


def test_qualities_in_phred_64_are_refused():
    write_fasta(Path("ref.fa"), {"chr1": GENOME})
    Path("a.fq").write_text(f"@x\n{GENOME[:50]}\n+\n{'hgfB_' * 10}\n")
    with pytest.raises(TapwoodError, match=r"^a\.fq: its qualities are in the old Phred\+64"):
        run([Path("a.fq")])

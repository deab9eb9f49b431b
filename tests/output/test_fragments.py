import collections
import dataclasses
import itertools
from array import array

import pysam
import pytest
from builders import Read, edited, random_bases, random_reads, tapwood, write_bam, write_fasta
from epigenomes import (
    FILES,
    Epigenomes,
    bed_counts,
    call_all,
    contents,
    modbam_counts,
    pat_counts,
    per_read_counts,
    without_strands,
)
from libraries import rows_of

from tapwood.engine import loop
from tapwood.engine.stages import STAGES

OURS = {"MM", "ML", "MN", "HP", "PS"}


def blurred(folder):
    """The cytosines where one chromosome has the base that conversion gives. The BED's counts are estimates there."""
    rows = [row for row in rows_of(folder / "a.bed.gz") if set(row[11].split("/")) == {*{"+": "CT", "-": "GA"}[row[5]]}]
    return {(row[0], int(row[1]) - (row[5] == "-"), row[5]) for row in rows}


def beside_indels(folder):
    indels = [row for row in rows_of(folder / "a.vcf.gz") if {len(row[3]), *map(len, row[4].split(","))} != {1}]
    return {(row[0], int(row[1]) + offset) for row in indels for offset in range(-10, 40 + len(row[3]))}


def under_clips(modbam):
    """The CpGs that a restored or moved base may lie at. The modBAM keeps the aligner's CIGARs, and has no call."""
    places = set()
    with pysam.AlignmentFile(modbam) as reads:
        for read in filter(lambda read: {*"SID"} & {*(read.cigarstring or "")}, reads):
            places |= {(read.reference_name, at) for _, end in read.get_blocks()[:-1] for at in range(end - 3, end + 3)}
            left, right = read.query_alignment_start, read.query_length - read.query_alignment_end
            start, end = read.reference_start, read.reference_end
            places |= {(read.reference_name, at) for at in range(start - left - 1, start if left else 0)}
            places |= {(read.reference_name, at) for at in range(end - 1, end + right if right else 0)}
    return places


def assert_summed_back(folder, fasta, order=None):
    """Returns the share of the BED's counts that all three outputs must give exactly."""
    unsure, moved, bed = blurred(folder), beside_indels(folder), bed_counts(folder)

    def sure(counts):
        return collections.Counter({key: count for key, count in counts.items() if key[:3] not in unsure})

    def placed(counts):
        return collections.Counter({key: n for key, n in counts.items() if key[1] is not None and key[:2] not in moved})

    in_table = per_read_counts(folder)
    assert sure(in_table) == sure(bed)
    in_modbam, clips = placed(modbam_counts(folder)), under_clips(folder / "a.bam")
    assert in_modbam <= placed(in_table)
    assert {key[:2] for key in placed(in_table) - in_modbam} <= clips
    in_reference = {key[:2] for key in bed_counts(folder, ["REF"])} | {key[:2] for key in unsure}
    in_reference -= {key[:2] for key in bed_counts(folder, ["NEW"])}
    expected = {key: count for key, count in without_strands(in_table).items() if key[:2] in in_reference}
    assert pat_counts(folder, fasta, order) == expected
    return placed(sure(bed)).total() / bed.total()


def test_fragments_add_up_to_the_bed(two_epigenomes):
    _, _, fasta, folder = two_epigenomes
    assert assert_summed_back(folder, fasta) > 0.98
    assert {key[:2] for key in bed_counts(folder, ["NEW"])} & {key[:2] for key in modbam_counts(folder)}


@pytest.mark.parametrize(
    "options",
    [
        ["--nOT", "10,3,7,20", "--nOB", "0,12,9,0"],
        ["--min-baseq", 26, "--min-mapq", 2],
        ["--max-coverage", 6],
        ["-l", "chr1:1001-1500", "-l", "chr1:1601-2600"],
    ],
)
def test_odd_reads_add_up_under_any_filters_and_masks(tmp_path, options):
    sample = Epigenomes.at_random(length=3_000)
    bam, fasta = sample.write(tmp_path, sample.reads() + random_reads(sample.bases, 300, 1))
    assert assert_summed_back(call_all(tmp_path, [bam], fasta, *options), fasta) > 0.8


@pytest.mark.parametrize("name", ["taps-mouse-lambda", "taps-lambda-reversed"])
@pytest.mark.slow
def test_real_taps_adds_up_in_both_conventions(real_data, tmp_path, name):
    fasta = real_data / name / "ref.fa.gz"
    call_all(tmp_path, [real_data / name / "reads.bam"], fasta, "-f", 3)  # the modBAM places no unmapped read
    with pysam.FastaFile(str(fasta)) as reference:
        order = sorted(reference.references, key=lambda contig: contig != "chr19")
    assert assert_summed_back(tmp_path, fasta, order) > 0.99
    assert originals(tmp_path / "a.bam") == originals(real_data / name / "reads.bam")


def originals(bam, restore=True):
    """The records as they were, by the manual's recipe."""
    found = []
    with pysam.AlignmentFile(bam) as reads:
        for read in reads:
            bases = list(read.query_sequence or "")
            for offset, likelihood in itertools.chain(*(read.modified_bases if restore else {}).values()):
                if likelihood >= 128:
                    bases[offset] = {"C": "T", "G": "A"}[bases[offset]]
            fields = read.to_string().split("\t")
            tags = [tag for tag in fields[11:] if tag[:2] not in {*OURS, "NM", "MD"}]
            found.append((*fields[:9], "".join(bases), fields[10], *sorted(tags)))
    return found


@pytest.fixture
def tagged(tmp_path):
    """Odd reads with tags of every type, on two contigs, with some that lie nowhere."""
    contigs = {"chr1": random_bases(3_000, 1), "empty": random_bases(300, 2), "chr2": random_bases(1_000, 3)}
    reads = [*random_reads(contigs["chr1"], 500, 1), *random_reads(contigs["chr2"], 100, 2, "chr2")]
    tags = [("RG", "g"), ("XA", "x", "A"), ("XF", 1.5), ("XI", -70_000), ("XB", [1, 2, 3]), ("XZ", "MM:Z:")]
    tags += [("HP", 7), ("MM", "N+n?,0;"), ("ML", array("B", [255]))]
    plain = write_bam(tmp_path / "plain.bam", contigs, [dataclasses.replace(read, tags=tags) for read in reads])
    fasta, bam = write_fasta(tmp_path / "ref.fa", contigs), tmp_path / "reads.bam"
    header = pysam.view("-H", "--no-PG", str(plain))
    records = "".join(line for line in pysam.calmd(str(plain), str(fasta)).splitlines(True) if line[0] != "@")
    records = "".join(line for line in records.splitlines(True) if "=" not in line.split("\t")[9])
    (tmp_path / "reads.sam").write_text(header + records + "lost\t4\t*\t0\t0\t*\t*\t0\t0\tACGT\tFFFF\tRG:Z:g\n")
    pysam.view("-b", "--no-PG", "-o", str(bam), str(tmp_path / "reads.sam"), catch_stdout=False)
    pysam.index(str(bam))
    return bam, fasta


def test_the_modbam_keeps_every_record_and_tag_and_mends_the_mismatches(tagged, tmp_path):
    bam, fasta = tagged
    modbam = call_all(tmp_path / "out", [bam], fasta, "--strand-convention", "standard") / "a.bam"
    assert originals(modbam) == originals(bam, restore=False)
    assert pysam.idxstats(str(modbam)) == pysam.idxstats(str(bam))

    def mismatches(text):
        rows = [line.split("\t") for line in text.splitlines() if line[0] != "@"]
        return [sorted(tag for tag in row[11:] if tag[:2] in ("NM", "MD")) for row in rows]

    ours = mismatches(pysam.view(str(modbam)))
    assert ours == mismatches(pysam.calmd(str(modbam), str(fasta)))
    assert ours != mismatches(pysam.view(str(bam)))
    with pysam.AlignmentFile(modbam) as reads:
        assert all(dict(read.tags).get("HP") != 7 for read in reads)
        assert len(list(reads.fetch("chr2", 400, 500))) == int(pysam.view("-c", str(bam), "chr2:401-500"))


def test_a_cram_gives_the_same_outputs(tagged, tmp_path):
    bam, fasta = tagged
    cram, again = tmp_path / "reads.cram", tmp_path / "again.bam"
    pysam.view("-C", "-T", str(fasta), "-o", str(cram), str(bam), catch_stdout=False)
    pysam.view("-b", "-T", str(fasta), "-o", str(again), str(cram), catch_stdout=False)
    found = []
    for reads in cram, again:
        pysam.index(str(reads))
        found.append(contents(call_all(tmp_path / reads.suffix[1:], [reads], fasta, "--strand-convention", "standard")))
    assert found[0] == found[1]


def test_lanes_are_merged(two_epigenomes, tmp_path):
    _, bam, fasta, folder = two_epigenomes
    lanes = [tmp_path / "1.bam", tmp_path / "2.bam"]
    pysam.view("-b", "-s", "0.4", "-o", str(lanes[0]), "-U", str(lanes[1]), str(bam), catch_stdout=False)
    for lane in lanes:
        pysam.index(str(lane))
    found, expected = contents(call_all(tmp_path, lanes, fasta)), contents(folder)
    starts = [int(record.split("\t")[3]) for record in found["a.bam"]]
    assert starts == sorted(starts)
    for name in "a.bam", "reads.bed.gz":
        assert sorted(found.pop(name)) == sorted(expected.pop(name))
    assert found == expected


def test_a_true_t_stays_and_each_read_has_its_strands_tag(two_epigenomes):
    sample, _, _, folder = two_epigenomes
    lost = [at for at, (alt, _) in sample.snvs.items() if alt == "T" and sample.bases[at : at + 2] == "CG"]
    shown, kinds = collections.Counter(), set()
    with pysam.AlignmentFile(folder / "a.bam") as reads:
        for read in reads:
            kinds.add((read.is_read1, read.get_tag("MM")[:4]))
            assert read.get_tag("MN") == read.query_length
            for at in lost:
                if read.reference_start <= at < read.reference_end and int(read.query_name[0]) in sample.snvs[at][1]:
                    shown[read.query_sequence[at - read.reference_start]] += 1
    assert kinds == {(True, "C+m?"), (False, "G-m?")}
    assert shown["T"] > 0.99 * shown.total() > 50


def test_pat_of_a_worked_example(tmp_path):
    """The index takes chr2 before chr10, and X after both."""
    bases = "ATATA".join(["", "CG", "CG", "CG", "CG", ""])
    contigs = {"chrX": bases, "chr10": bases, "chr2": bases}
    shown = {"chr10": [bases.replace("CG", "TG", 1)] * 2 + [bases[:12] + "N" + bases[13:]], "chr2": [bases[7:]]}
    reads = [
        Read(f"{contig}.{number}", 0, len(bases) - len(text), text, contig=contig)
        for contig, texts in shown.items()
        for number, text in enumerate(texts)
    ]
    reads.append(Read("bottom", 16, 0, bases[:20] + "A" + bases[21:], contig="chrX"))
    reads += [Read(f"plain{number}", 0, 14, bases[14:24], contig="chrX") for number in range(3)]
    bam, fasta = write_bam(tmp_path / "reads.bam", contigs, reads), write_fasta(tmp_path / "ref.fa", contigs)
    call_all(tmp_path, [bam], fasta, "--strand-convention", "standard", "--ml", 1, files=["--pat"])
    expected = ["chr2 2 TTT 1", "chr10 5 CTTT 2", "chr10 5 T.TT 1", "chrX 9 TTCT 1", "chrX 11 T 3"]
    assert rows_of(tmp_path / "a.pat.gz") == [row.split() for row in expected]
    with pysam.TabixFile(str(tmp_path / "a.pat.gz"), index=str(tmp_path / "a.pat.gz.csi")) as file:
        assert list(file.fetch(region="chrX:10-11")) == ["chrX\t11\tT\t3"]


FOUR_CPGS = "ATATA".join(["", "CG", "CG", "CG", "CG", ""])


@pytest.fixture
def analysis_set(tmp_path):
    """The arguments that write a PAT of one read on each contig. The first and last CpG of each are methylated."""
    contigs = dict.fromkeys(("X", "2", "MT", "lambda"), FOUR_CPGS)
    shown = edited(edited(FOUR_CPGS, 5, "T"), 26, "T")
    reads = [Read(contig, 0, 0, shown, contig=contig) for contig in contigs]
    bam, fasta = write_bam(tmp_path / "reads.bam", contigs, reads), write_fasta(tmp_path / "ref.fa", contigs)
    return ["call", bam, "-r", fasta, "--strand-convention", "standard", "--ml", 1, "--pat", tmp_path / "a.pat.gz"]


def test_pat_takes_its_numbers_and_contig_names_from_the_named_fasta(analysis_set, tmp_path, capsys):
    """Its chr2 has a CpG more, its chrX lacks the first, its chrM is another sequence, and it has no lambda."""
    whole = {
        "chrM": FOUR_CPGS + "AT",
        "chrX": edited(FOUR_CPGS, 5, "NN"),
        "chr2": edited(FOUR_CPGS, 8, "cg"),
        "chr1": "CG" * 100_000,
    }
    assert tapwood(*analysis_set, "--pat-reference", write_fasta(tmp_path / "hg.fa", whole)) == 0
    assert rows_of(tmp_path / "a.pat.gz") == [["chr2", "100001", "C.TTC", "1"], ["chrX", "100006", "TTC", "1"]]
    with pysam.TabixFile(str(tmp_path / "a.pat.gz"), index=str(tmp_path / "a.pat.gz.csi")) as file:
        assert list(file.fetch(region="chrX:100006-100006")) == ["chrX\t100006\tTTC\t1"]
    said = capsys.readouterr().err
    assert f"the PAT numbers the CpGs of {tmp_path}/hg.fa" in said
    assert f"leaves out 2 contig(s) that {tmp_path}/hg.fa lacks (MT, lambda)" in said


@pytest.mark.parametrize(
    ("contigs", "message"),
    [
        ({"chr2": FOUR_CPGS + "A"}, "hg.fa: contig chr2 has 34 bases, but 33 in the reference"),
        ({"chr2": random_bases(33)}, "hg.fa: contig chr2 has other bases than in the reference"),
        ({"NC_000002.12": FOUR_CPGS}, "hg.fa: its contigs (NC_000002.12) are not in the reference"),
    ],
)
def test_pat_is_not_numbered_by_another_build(analysis_set, tmp_path, capsys, contigs, message):
    assert tapwood(*analysis_set, "--pat-reference", write_fasta(tmp_path / "hg.fa", contigs)) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "a.pat.gz").exists()


def test_no_output_replaces_the_fasta_that_numbers_the_pat(analysis_set, tmp_path, capsys):
    fasta = write_fasta(tmp_path / "hg.fa", {"chr2": FOUR_CPGS})
    assert tapwood(*analysis_set[:-1], fasta, "--pat-reference", fasta) == 1
    assert "is also an input" in capsys.readouterr().err
    assert fasta.read_text() == f">chr2\n{FOUR_CPGS}\n"


@pytest.mark.parametrize("name", ["haplotypes.bed.gz", "asm.bed.gz", "reads.bed.gz"])
def test_an_index_finds_the_rows_that_overlap(two_epigenomes, name):
    path = two_epigenomes[3] / name
    expected = [row for row in rows_of(path) if int(row[1]) < 9_100 and int(row[2]) > 8_900]
    with pysam.TabixFile(str(path)) as file:
        assert [line.split("\t") for line in file.fetch("chr1", 8_900, 9_100)] == expected != []


@pytest.mark.parametrize(
    ("files", "unused"),
    [
        (["-o", "--bed"], {"list_epireads", "list_heterozygotes", "phase", "join_mates", "call_given"}),
        (["--pat"], {"scan_for_asm", "count_by_haplotype", "phase_records"}),
    ],
)
def test_stages_that_no_output_needs_are_not_run(two_epigenomes, tmp_path, monkeypatch, files, unused):
    leading_to, chosen = loop.stages_leading_to, set()

    def noting(*arguments):
        stages = leading_to(*arguments)
        chosen.update(stage.run.__name__ for stage in stages)
        return stages

    monkeypatch.setattr(loop, "stages_leading_to", noting)
    call_all(tmp_path, [two_epigenomes[1]], two_epigenomes[2], files=files)
    assert "genotype" in chosen
    assert unused <= {stage.run.__name__ for stage in STAGES}
    assert not chosen & unused


def test_a_modbam_is_refused_as_input(two_epigenomes, tmp_path, capsys):
    _, _, fasta, folder = two_epigenomes
    assert tapwood("call", folder / "a.bam", "-r", fasta, "--bed", tmp_path / "a.bed") == 1
    assert "modBAM" in capsys.readouterr().err


def test_a_modbam_with_a_long_header_is_replaced_and_other_reads_are_not(tmp_path, capsys):
    sample = Epigenomes.at_random(length=3_000)
    contigs = {"chr1": sample.bases} | {f"unplaced_scaffold_{number}": "ACGT" for number in range(3_000)}
    bam, fasta = write_bam(tmp_path / "reads.bam", contigs, sample.reads()), write_fasta(tmp_path / "ref.fa", contigs)
    for _ in range(2):
        call_all(tmp_path, [bam], fasta, files=["--bam"])
    assert tapwood("call", bam, "-r", fasta, "--bam", write_bam(tmp_path / "other.bam", contigs, [])) == 1
    assert "is a BAM, and not a modBAM" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--asm", "--haplotype-bed", "--per-read"])
def test_a_table_replaces_only_its_own_kind(two_epigenomes, tmp_path, flag):
    _, bam, fasta, folder = two_epigenomes
    own, path = (folder / FILES[flag]).read_bytes(), tmp_path / "x.bed.gz"
    others = b"chr1\t5\t90\tH19\t0\t+\t5\t90\t255,0,0\n", b"chr1\t5\t90\t7\n", b"#chr\tstart\tend\tbeta_1\tbeta_2\n"
    for data in (*others, own):
        path.write_bytes(data)
        assert tapwood("call", bam, "-r", fasta, flag, path) == (data != own)
        assert path.read_bytes() == data


def test_reads_that_all_share_a_name_are_refused_and_leave_nothing(tmp_path, capsys):
    sample = Epigenomes.at_random(length=3_000)
    bam, fasta = sample.write(tmp_path, [dataclasses.replace(read, name="x") for read in sample.reads()])
    (out := tmp_path / "out").mkdir()
    assert tapwood("call", bam, "-r", fasta, *(word for flag in FILES for word in (flag, out / FILES[flag]))) == 1
    assert "share a name" in capsys.readouterr().err
    assert not list(out.iterdir())

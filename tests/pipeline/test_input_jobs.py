import gzip
import http.server
import threading

import pysam
import pytest
from input_files import write_sparse_fasta

from tapwood.hts.fit.reads import READ_INDEXES
from tapwood.hts.limits import LINEAR_INDEX_LIMIT
from tapwood.pipeline import giab, inputs
from tapwood.pipeline.jobs import download
from tapwood.pipeline.jobs import inputs as input_jobs
from tapwood.runtime.errors import TapwoodError

STEM = "/AshkenazimTrio/HG002_NA24385_son/NISTv4.2.1/GRCh37/HG002_GRCh37_1_22_v4.2.1_benchmark"
VCF_PATH, BED_PATH = f"{STEM}.vcf.gz", f"{STEM}_noinconsistent.bed"
BED = b"20\t1\t50\n21\t5\t9\n"
VCF = (
    "##fileformat=VCFv4.2\n##contig=<ID={0},length=63025520>\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
    "{0}\t20\t.\tA\tC\t.\tPASS\t.\n21\t7\t.\tA\tC\t.\tPASS\t.\n"
)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A local release folder. Each request for a path meets the next of its faults."""
    monkeypatch.setattr(download._fetch.retry, "sleep", lambda _: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pysam.BGZFile(str(tmp_path / "served"), "wb") as file:
        file.write(VCF.format("20").encode())
    files = {VCF_PATH: (tmp_path / "served").read_bytes(), BED_PATH: BED}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            fault, whole = next(self.server.faults.get(self.path, iter(())), None), files.get(self.path)
            if whole is None or fault == "busy":
                return self.send_error(503 if whole else 404)
            flipped = whole[:30] + bytes([whole[30 % len(whole)] ^ 1]) + whole[31:]
            body = {"dropped": whole[:8], "no end": whole[:-28], "flipped": flipped, "page": b"<html>\n"}
            self.send_response(200)
            self.send_header("Content-Length", len(whole if fault == "dropped" else body.get(fault, whole)))
            self.end_headers()
            self.wfile.write(body.get(fault, whole))

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked, running.faults = [], {}
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def fetch(server, folder, genome="HG002", length=63_025_520, build=""):
    write_sparse_fasta(folder / "r.fa", {"chr20": length}, "ACGT")
    url, out = f"http://127.0.0.1:{server.server_port}/", folder / "truth"
    download.download_truth(genome, url, build, folder / "r.fa", out / "t.vcf.gz", out / "t.bed")
    return out


def test_a_truth_set_is_fetched_until_whole_and_named_like_the_reference(server, tmp_path):
    server.faults = {VCF_PATH: iter(["busy", "dropped", "no end", "flipped"]), BED_PATH: iter(["dropped", "page"])}
    out = fetch(server, tmp_path)
    assert server.asked == [BED_PATH] * 3 + [VCF_PATH] * 5
    assert sorted(path.name for path in out.iterdir()) == ["t.bed", "t.vcf.gz", "t.vcf.gz.tbi"]
    assert (out / "t.bed").read_bytes() == b"chr" + BED
    assert gzip.decompress((out / "t.vcf.gz").read_bytes()).decode() == VCF.format("chr20")
    with pysam.VariantFile(str(out / "t.vcf.gz")) as indexed:
        assert [record.pos for record in indexed.fetch("chr20")] == [20]


@pytest.mark.parametrize(
    ("options", "message", "requests"),
    [
        ({}, "cut short or damaged, in each of 5 tries", 6),
        ({"genome": "HG001"}, r"NA12878_HG001/NISTv4.2.1/GRCh37/HG001_GRCh37_1_22_v4.2.1_benchmark.bed: .*404", 1),
        ({"length": 64_444_167}, "HG002_GRCh38_1_22.*404", 1),
        ({"length": 4, "build": "GRCh38"}, "HG002_GRCh38_1_22.*404", 1),
        ({"length": 4}, "say which in the config key build", 0),
    ],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, options, message, requests):
    server.faults = {VCF_PATH: iter(["no end"] * 9)}
    with pytest.raises(TapwoodError, match=message):
        fetch(server, tmp_path, **options)
    assert len(server.asked) == requests
    assert not list(tmp_path.glob("truth/*"))


def test_a_genome_has_two_names():
    assert giab.genome_named("na24385") == giab.genome_named("hg002") == "HG002"


@pytest.mark.parametrize("kind", ["bam", "cram"])
def test_reads_are_indexed_through_a_link(demo, tmp_path, kind):
    reference, reads = str(demo / "reference.fa"), tmp_path / "theirs" / "reads.dat"
    reads.parent.mkdir()
    pysam.view(f"--{kind}", "-T", reference, "-o", str(reads), str(demo / "patient.bam"), "demo3", catch_stdout=False)
    assert (inputs.format_of(reads), inputs.reads_are_indexed(reads)) == (kind, False)
    link = tmp_path / f"0.{kind}"
    input_jobs.index_reads(reads, 2, link, tmp_path / f"0.{kind}{READ_INDEXES[kind][-1]}")
    assert list(reads.parent.iterdir()) == [reads]
    assert inputs.reads_are_indexed(link)
    with (
        pysam.AlignmentFile(str(link), reference_filename=reference) as ours,
        pysam.AlignmentFile(str(demo / "patient.bam")) as original,
    ):
        assert ours.count("demo3", 5000, 9000) == original.count("demo3", 5000, 9000) > 0


def test_what_cannot_be_indexed_is_named(demo, tmp_path):
    (tmp_path / "r.fa.gz").write_bytes(gzip.compress(b">a\nACGT\n"))
    with pytest.raises(TapwoodError, match=r"r.fa.gz: cannot be indexed.*not gzip"):
        input_jobs.index_reference(tmp_path / "r.fa.gz", {}, {}, tmp_path / "link.fa.gz")
    (tmp_path / "cut.bam").write_bytes((demo / "patient.bam").read_bytes()[:100_000])
    pysam.sort("-n", "-o", str(tmp_path / "unsorted.bam"), str(demo / "patient.bam"))
    for name, words in {"r.fa.gz": "not a BAM", "cut.bam": "truncated", "unsorted.bam": ".*sorted by position"}.items():
        with pytest.raises(TapwoodError, match=f"{name}: {words}"):
            input_jobs.index_reads(tmp_path / name, 1, tmp_path / "0.bam", tmp_path / "0.bam.csi")
    assert not [path for path in tmp_path.iterdir() if path.suffix in (".fai", ".csi")]


def test_the_job_that_indexes_the_reference_checks_contig_names(tmp_path):
    (tmp_path / "r.fa").write_text(">chrM\nACGT\n")
    with pytest.raises(TapwoodError, match=r"calling.haploid: MT is not in the reference .*chrM"):
        input_jobs.index_reference(tmp_path / "r.fa", {}, {"calling.haploid": ["MT"]}, tmp_path / "link.fa")


@pytest.mark.parametrize(("length", "suffix"), [(LINEAR_INDEX_LIMIT, ".tbi"), (LINEAR_INDEX_LIMIT + 1, ".csi")])
def test_the_kind_of_index_is_known_with_or_without_a_fai(tmp_path, length, suffix):
    reference, reads = tmp_path / "r.fa", tmp_path / "a.bam"
    pysam.AlignmentFile(str(reads), "wb", reference_names=["a", "b"], reference_lengths=[9, length]).close()
    assert inputs.index_suffix(reference, reads) == suffix
    write_sparse_fasta(reference, {"a": 9, "b": length}, "ACGT")
    assert inputs.index_suffix(reference, tmp_path / "absent.bam") == suffix

"""What is fuzzed. A target makes sound files once; `mutate` damages them, and `check` runs Tapwood on the result."""

import gzip
import itertools
import struct
import zipfile

import numpy as np
import pysam
from builders import evidence_of, random_bases, random_reads, snv_sites, write_bam, write_fasta
from fuzzing.mutations import damage_array, damage_bytes, damage_json, damage_number, damage_record, get
from input_files import write_cram

from tapwood.evidence.classes import CLASS_NAMES
from tapwood.features.columns import FEATURE_NAMES
from tapwood.forest.calibration import Platt
from tapwood.forest.ensemble import LEAF, LEAF_SCALE, Forest
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.hts import bgzf
from tapwood.model.file import CalibratedForest, Model, load_model, save_model
from tapwood.model.scoring import Scorer
from tapwood.profile.library import profile_library
from tapwood.reads import records as bam
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.errors import NotForGpuError
from tapwood.simulate.bam import deflate

LENIENT = ParseSettings(min_mapq=0, include_flags=0, exclude_flags=0, mask_ot=(3, 250, 0, 9), mask_ob=(250, 1, 7, 0))


def parsed(reads, reference, regions, settings, most_reads):
    """Each window's evidence, which must be possible for so many reads."""
    alignments, found = Alignments([reads], reference), []
    texts = [f"{contig}:{start + 1}-{end}" for contig in regions for start, end in regions[contig]]
    for window, evidence in evidence_of([reads], reference.path, window_bytes=1, regions=texts, **vars(settings)):
        for positions in ([site["position"] for site, _ in snv_sites(evidence)], evidence.cpgs["position"]):
            assert (np.diff(positions, prepend=-1, append=reference.lengths[window.contig]) > 0).all()
        rows = evidence.alleles.rows
        assert ((rows["position"] >= 0) & (rows["position"] + rows["span"] <= reference.lengths[window.contig])).all()
        assert np.array_equal(np.diff(evidence.observations.starts), evidence.sites["counts"].sum(axis=(1, 2)))
        assert max(evidence.read_counts.sum(), evidence.cpgs["coverage"].max(initial=0)) <= most_reads
        found.append(evidence)
    return alignments, found


def some_times(rng):
    return range(rng.choice([1, 1, 1, 2, 2, 4]))


class Records:
    """Damaged records, in sound blocks that end anywhere, under an index that fits them."""

    share = 35

    def __init__(self, folder):
        contigs = {"chr1": random_bases(400)}
        self.reference, self.path = Reference(write_fasta(folder / "ref.fa", contigs)), folder / "reads.bam"
        self.regions = Regions.whole(self.reference.lengths)
        data = gzip.decompress(write_bam(self.path, contigs, random_reads(contigs["chr1"], 60, 1)).read_bytes())
        at = data.index(b"chr1\0") + len(b"chr1\0") + 4
        self.header, self.records = data[:at], []
        while at < len(data):
            self.records.append(data[at : at + bam.SIZE_FIELD + get(data, at, bam.SIZE_FIELD)])
            at += len(self.records[-1])
        self.settings = LENIENT
        self.write(self.header, self.records, [])
        self.check()

    def mutate(self, rng):
        records = self.choose(rng)
        at = rng.randrange(len(records))
        for _ in some_times(rng):
            records[at] = damage_record(rng, records[at])
        records[at : at + 1] *= rng.choice([1, 2, 3])  # so that its errors become candidates
        self.write(self.header, records, sorted(rng.choices(range(sum(map(len, records))), k=rng.randrange(3))))

    def choose(self, rng):
        self.settings = rng.choice([LENIENT, ParseSettings()])
        first = rng.randrange(len(self.records) - 12)
        return self.records[first : first + rng.randint(2, 12)]

    def write(self, header, records, cuts):
        head, body = deflate(header), b"".join(records)
        blocks = b"".join(deflate(body[start:end]) for start, end in itertools.pairwise([0, *cuts, len(body)]))
        self.path.write_bytes(head + blocks + bgzf.EOF_BLOCK)
        chunk = (len(head) << bgzf.OFFSET_BITS, len(head + blocks) << bgzf.OFFSET_BITS)
        self.path.with_suffix(".bam.bai").write_bytes(b"BAI\1" + struct.pack("<4I2QI", 1, 1, 0, 1, *chunk, 0))
        self.count = len(body) // bam.NAME

    def check(self):
        alignments, _ = parsed(self.path, self.reference, self.regions, self.settings, self.count)
        assert profile_library(alignments, self.settings).depth <= self.count
        return "read"


class Gpu(Records):
    """The same, for the GPU's parser, compiled for the CPU. It must equal the CPU's, or leave the window to it."""

    share = 10

    def __init__(self, folder):
        import gpu_stand_in

        gpu_stand_in.stand_in(setattr)
        super().__init__(folder)

    def check(self):
        from gpu_checks import assert_parsed_alike

        try:
            assert_parsed_alike([self.path], self.reference.path, **vars(self.settings))
        except NotForGpuError:
            evidence_of([self.path], self.reference.path, **vars(self.settings))
            return "read by the CPU"
        return "read"


class Header(Records):
    share = 5

    def mutate(self, rng):
        header = self.header
        for _ in some_times(rng):
            header = damage_bytes(rng, header)
        self.write(header, self.choose(rng), [])


class Blocks(Records):
    """Damage to the compressed file, which may never change the evidence."""

    share = 5

    def mutate(self, rng):
        self.write(self.header, self.choose(rng), [100])
        self.expected = self.evidence()
        self.path.write_bytes(damage_bytes(rng, self.path.read_bytes()))

    def evidence(self):
        return summary(parsed(self.path, self.reference, self.regions, self.settings, self.count)[1])

    def check(self):
        found = self.evidence()
        assert found == getattr(self, "expected", found)
        return "read"


def summary(found):
    return [(int(cpg["position"]), *cpg["coverage"].tolist()) for evidence in found for cpg in evidence.cpgs]


class Bai:
    """A damaged index. It has no checksum, so one that still makes sense can hide reads."""

    share = 10
    suffix = ".bai"

    def __init__(self, folder):
        contigs = {"chr1": random_bases(17_000), "empty": "ACGT", "chr2": random_bases(300, 1)}
        places = {"chr1": [(0, 400), (16_200, 16_600)], "chr2": [(0, 300)]}
        reads = []
        for contig, start, end in [(name, *place) for name in places for place in places[name]]:
            for read in random_reads(contigs[contig][start:end], 5, start, contig):
                read.start, read.mate_start = read.start + start, read.mate_start + start
                reads.append(read)
        self.reference, self.regions = Reference(write_fasta(folder / "ref.fa", contigs)), Regions(places)
        self.count, self.path = len(reads), self.indexed(write_bam(folder / "reads.bam", contigs, reads, index=False))
        self.index = folder / (self.path.name + self.suffix)
        self.sound = self.index.read_bytes()
        self.expected = self.evidence()

    def indexed(self, path):
        pysam.index(str(path))
        return path

    def mutate(self, rng):
        self.index.write_bytes(self.damage(rng, self.sound))

    def damage(self, rng, data):
        for _ in some_times(rng):
            data = damage_bytes(rng, data)
        return data

    def evidence(self):
        return summary(parsed(self.path, self.reference, self.regions, LENIENT, self.count)[1])

    def check(self):
        return "read" if self.evidence() == self.expected else "read in part"


class Csi(Bai):
    suffix = ".csi"

    def indexed(self, path):
        pysam.index("-c", "-m", "12", str(path))
        return path

    def mutate(self, rng):
        self.index.write_bytes(deflate(self.damage(rng, gzip.decompress(self.sound))) + bgzf.EOF_BLOCK)


class Crai(Bai):
    share = 5
    suffix = ".crai"

    def indexed(self, path):
        return write_cram(path, self.reference.path, "seqs_per_slice=8")

    def mutate(self, rng):
        text = gzip.decompress(self.sound)
        for _ in some_times(rng):
            text = rng.choice([damage_number, damage_number, damage_bytes])(rng, text)
        self.index.write_bytes(gzip.compress(text))


class ModelFile:
    """A tiny model with a damaged manifest, array or archive. If it loads, it must give probabilities."""

    share = 20

    def __init__(self, folder):
        self.path, rng = folder / "tiny.model", np.random.default_rng(1)
        self.table = rng.integers(0, 60, (60, len(FEATURE_NAMES))).astype(np.float32)
        forest = Forest.from_arrays(
            {
                "tree_sizes": [5, 1, 3],
                "node_features": [0, 1, LEAF, LEAF, LEAF, LEAF, 1, LEAF, LEAF],
                "split_cuts": [1, 0, 0],
                "leaf_votes": [0, 9, LEAF_SCALE, 500, 0, LEAF_SCALE],
                "cut_counts": [2, 1],
                "cuts": np.array([10, 30, 20], np.float32),
                "importance_sums": [1, 2],
            }
        )
        entry = CalibratedForest(forest, FEATURE_NAMES[:2], {0: Platt(1.5, 0), 20: Platt(2, -1)}, self.table[:2, :2])
        save_model(Model(dict.fromkeys(CLASS_NAMES, entry), Regions({"chr1": [(5, 9)]}), {"seed": 1}), self.path)
        with zipfile.ZipFile(self.path) as archive:
            self.members = {name: archive.read(name) for name in archive.namelist()}
        self.check()

    def mutate(self, rng):
        members = dict(self.members)
        for _ in some_times(rng):
            name = rng.choice(["model.json"] * 8 + list(members))
            sound = damage_json if name == "model.json" else damage_array
            members[name] = rng.choice([sound, sound, sound, damage_number, damage_bytes])(rng, self.members[name])
        with zipfile.ZipFile(self.path, "w", rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])) as archive:
            for name, data in (self.members if (outside := rng.random() < 0.15) else members).items():
                archive.writestr(zipfile.ZipInfo(name), data, archive.compression)
        if outside:
            self.path.write_bytes(damage_bytes(rng, self.path.read_bytes()))

    def check(self):
        model = load_model(self.path)
        probabilities = Scorer(model, "cpu").score(np.arange(len(self.table)) % len(CLASS_NAMES), self.table)
        assert ((probabilities >= 0) & (probabilities <= 1)).all()
        assert model.trained_on.bases >= 0
        return "read"


TARGETS = {
    "records": Records,
    "gpu": Gpu,
    "header": Header,
    "blocks": Blocks,
    "bai": Bai,
    "csi": Csi,
    "crai": Crai,
    "model": ModelFile,
}

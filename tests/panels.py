"""Cohorts and families for the tests."""

import json

import numpy as np
import pysam
from builders import random_bases, write_bam, write_fasta
from epigenomes import Epigenomes

from tapwood.chemistry.rates import Chemistry
from tapwood.genotyping.settings import CallSettings
from tapwood.model.starter import STARTER_MODEL
from tapwood.output.settings import OutputSettings
from tapwood.pipeline.jobs import cohort, samples, truth
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute


class Panel:
    """The workflow's jobs from some samples' reads to their joint VCFs, in this process."""

    def __init__(self, folder, fasta, device="cpu"):
        self._compute = Compute(device, 1)
        self.folder, self.fasta, self.union = folder, fasta, folder / "union"
        self._inputs = {}

    def add(self, name, bam, regions=(), **calling):
        profile, vcf = self.folder / f"{name}.json", self.folder / f"{name}.vcf"
        samples.profile([bam], self.fasta, ParseSettings(), "auto", SpikeIns(), 1, profile)
        self._inputs[name] = (
            ([bam], self.fasta, profile, STARTER_MODEL),
            (list(regions), ParseSettings(), Chemistry(), CallSettings(variants_only=True, **calling)),
        )
        files, settings = self._inputs[name]
        samples.call(name, *files, None, None, *settings, OutputSettings(), self._compute, {"vcf": vcf})
        truth.called(vcf, self.fasta, settings[-1], self.folder / f"{name}.called")
        return vcf

    def observe(self, names):
        cohort.union([self.folder / f"{name}.called" for name in names], self.fasta, self.union)
        for name in names:
            files, settings = self._inputs[name]
            own = self.folder / f"{name}.called"
            samples.observe(*files, self.union, own, *settings, self._compute, self.folder / f"{name}.observed")
        return [self.folder / f"{name}.observed" for name in names]

    def cohort_vcf(self, names, shards=1, unfinished=None):
        observed, parts = self.observe(names), [self.folder / f"{shard}.vcf.gz" for shard in range(shards)]
        for shard, part in enumerate(parts):
            cohort.cohort_shard(self.union, observed, names, unfinished or {}, self.fasta, shard, shards, 2, part)
        cohort.cohort_vcf(parts, self.folder / "cohort.vcf.gz", self.folder / "cohort.vcf.gz.tbi")
        return self.folder / "cohort.vcf.gz"

    def family(self, child, **parents):
        """Return the family's VCF, that of its de novo variants, and its figures."""
        observed = self.observe([child, *parents.values()])
        *vcfs, figures = (self.folder / name for name in ("family.vcf.gz", "de_novo.vcf.gz", "family.json"))
        cohort.family(child, parents, self.union, observed, self.fasta, *vcfs, figures)
        return *vcfs, json.loads(figures.read_text())


def records_of(vcf):
    """Each record by its 0-based position."""
    with pysam.VariantFile(vcf) as file:
        return {record.start: record for record in file}


class Trio:
    """Two parents, a stranger and a child, who has each parent's first haplotype and the SNVs in `de_novo`.

    The variants lie too far apart for a fragment to join them, but for a second that lies 40 bases after each.
    """

    IMPRINTED = range(6_000, 10_000)
    """The child's maternal haplotype is methylated here, and its paternal one is not."""

    def __init__(self, length=40_000):
        self.bases, rng = random_bases(length, 5), np.random.default_rng(5)
        places = [at + offset for at in range(600, length - 600, 550) for offset in (0, 40)]
        self.alts = {at: "ACGT"["ACGT".index(self.bases[at]) ^ rng.choice([2, 2, 1, 3])] for at in places}
        self.copies = {
            name: dict(zip(places, map(tuple, rng.integers(2, size=(len(places), 2)).tolist()), strict=True))
            for name in ("father", "mother", "stranger")
        }
        for at in (at for at in places if at in self.IMPRINTED):
            self.copies["father"][at], self.copies["mother"][at] = (1, 1), (0, 0)
        self.copies["child"] = {at: (self.copies["father"][at][0], self.copies["mother"][at][0]) for at in places}
        in_cpg, other = self.bases.index("CG", 17_300), self.bases.index("A", 23_350)
        self.de_novo = {in_cpg: "T", other: "C"}
        self.alts |= self.de_novo
        self.copies["child"] |= {in_cpg: (1, 0), other: (0, 1)}

    def reads(self, name, depth):
        snvs = {at: (self.alts[at], [n for n in (1, 2) if has[n - 1]]) for at, has in self.copies[name].items()}

        def beta(haplotype, at):
            return (0.05, 0.95)[haplotype - 1] if name == "child" and at in self.IMPRINTED else 0.8

        return Epigenomes(self.bases, snvs, seed=sum(name.encode())).reads(beta, depth)

    def write(self, folder, name, depth=40):
        return write_bam(folder / f"{name}.bam", {"chr1": self.bases}, self.reads(name, depth), sample=name)

    def write_fasta(self, folder):
        return write_fasta(folder / "ref.fa", {"chr1": self.bases})

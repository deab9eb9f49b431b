import json
import logging
from dataclasses import replace

import numpy as np
import pytest
from builders import PLAIN_PROFILE, Read, pair, random_bases, write_bam, write_fasta

from tapwood.genome.reference import Reference
from tapwood.pipeline.jobs.cohort import adopt_masks, cohort_masks
from tapwood.profile.library import Profile, profile_library, read_profile
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.errors import TapwoodError

BASES = random_bases(3000).replace("AT", "CG")
CPGS = np.array([at for at in range(len(BASES)) if BASES.startswith("CG", at)])
NONE = [0, 0, 0, 0]


def has_seed(read, length):
    return any(read.bases[at : at + length] == BASES[read.start + at :][:length] for at in range(61 - length))


@pytest.fixture
def profile(tmp_path, caplog):
    caplog.set_level(logging.WARNING)

    def run(
        lost=(NONE, NONE),
        insert=160,
        betas=0.8,
        starts=2800,
        clip=0,
        reverse=False,
        repair=0,
        fading=0,
        copies=1,
        seed_length=0,
        **settings,
    ):
        """Reads of 60 bases. `lost` has, by strand, the bases at each read end that show no methylation.

        `repair` bases at read 2's 5' end are lost in the fragment itself, and so in both reads. `fading` is the mean
        of a number of such bases that varies.
        """
        rng, reads = np.random.default_rng(1), []
        for number, start in enumerate(rng.choice(starts, 3000 // copies).tolist()):
            strand = number % 2
            first_is_forward = strand == reverse
            converted = CPGS[rng.random(len(CPGS)) < betas] + strand
            converted = (
                converted[converted < start + insert - repair]
                if first_is_forward
                else converted[converted >= start + repair]
            )
            if fading:
                from_end = start + insert - 1 - converted if first_is_forward else converted - start
                converted = converted[from_end >= rng.exponential(fading)]
            mates = []
            for forward, at in ((True, start), (False, start + insert - 60)):
                mate = int(forward != first_is_forward)
                left, right = lost[strand][2 * mate : 2 * mate + 2][:: 1 if forward else -1]
                letters = np.array(list(BASES[at : at + 60]))
                letters[converted[(converted >= at + left) & (converted < at + 60 - right)] - at] = "TA"[strand]
                flag = 3 | (32 if forward else 16) | 64 << mate | 1024 * (number == 0)
                mates.append(Read(str(number), flag, at + clip, "".join(letters), f"{clip}S{60 - clip}M" * (clip > 0)))
            if seed_length:
                mates = [replace(read, mapq=60 * has_seed(read, seed_length)) for read in mates]
            reads += [replace(read, name=f"{number}.{copy}") for copy in range(copies) for read in pair(*mates)]
        bam = write_bam(tmp_path / "a.bam", {"chr1": BASES}, reads)
        reference = Reference(write_fasta(tmp_path / "a.fa", {"chr1": BASES}))
        return profile_library(Alignments([bam], reference), ParseSettings(**settings))

    return run


@pytest.mark.parametrize("library", [{}, {"clip": 2}, {"reverse": True}], ids=str)
def test_each_end_gets_the_mask_that_was_planted(profile, caplog, library):
    planted = np.array([[3, 0, 9, 4], [0, 6, 12, 0]])
    found = profile(planted, **library)
    masks = np.array([found.masks["OT"], found.masks["OB"]])
    assert np.all((planted <= masks) & (masks <= planted + (planted > 0)))  # chance may add a base
    assert "WARNING" not in caplog.text
    curve = found.m_bias["OB"]["read2_5prime"]["beta"]
    assert max(curve[3:12]) < 0.1
    assert np.mean(curve[12:]) == pytest.approx(0.8, abs=0.03)

    stored = Profile(**json.loads(json.dumps(found._asdict())))
    settled = stored.settle(ParseSettings(mask_ot="auto", mask_ob=(1, 2, 3, 4)))
    assert (settled.mask_ot, settled.mask_ob) == (tuple(masks[0]), (1, 2, 3, 4))


def test_a_flat_profile_is_left_alone(profile, caplog):
    assert profile().masks == {"OT": NONE, "OB": NONE}
    assert caplog.messages == []


def test_unmarked_duplicates_are_not_taken_for_a_bias(profile):
    assert profile(copies=30, betas=0.5).masks == {"OT": NONE, "OB": NONE}


def test_a_fading_bias_is_masked_until_under_a_tenth_of_it_is_left(profile):
    for mask in profile(fading=6).masks.values():
        assert 6 * np.log(10) < mask[2] < 30
        assert mask[:2] + mask[3:] == [0, 0, 0]


def test_ends_that_are_both_above_the_middle_are_not_masked(profile):
    """An aligner that needs a seed keeps a methylated read only if its conversions lie near its ends."""
    assert profile(betas=0.5, seed_length=30).masks == {"OT": NONE, "OB": NONE}


def test_amplicons_that_start_at_unmethylated_cpgs_are_not_taken_for_a_bias(profile):
    starts = np.arange(0, 2800, 200)
    assert profile(starts=starts, betas=np.where(CPGS % 200 < 12, 0.02, 0.9)).masks == {"OT": NONE, "OB": NONE}


def test_end_repair_that_the_mate_reads_too_needs_only_the_5_prime_mask(profile):
    assert profile(insert=60, repair=8).masks == {"OT": [0, 0, 8, 0], "OB": [0, 0, 8, 0]}


def test_a_bias_is_warned_of_where_the_masks_are_turned_off(profile, caplog):
    profile(repair=7, mask_ot=(0, 0, 0, 0), mask_ob=(0, 0, 1, 0))
    assert caplog.messages == []
    profile(repair=7, mask_ot=(0, 0, 0, 0), mask_ob=(0, 0, 0, 0))
    (warning,) = caplog.messages
    assert "--nOT 0,0,7,0 --nOB 0,0,7,0" in warning


def test_a_bias_is_masked_by_default(profile, caplog):
    settled = profile(repair=7).settle(ParseSettings())
    assert (settled.mask_ot, settled.mask_ob) == ((0, 0, 7, 0), (0, 0, 7, 0))
    assert "WARNING" not in caplog.text


def test_the_cohort_takes_the_widest_mask_at_each_end(tmp_path):
    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    for path, top, bottom in zip(paths, ([1, 0, 5, 0], [0, 2, 3, 0]), ([0, 0, 4, 0], [0, 0, 9, 0]), strict=True):
        path.write_text(json.dumps(PLAIN_PROFILE._replace(masks={"OT": top, "OB": bottom})._asdict()))
    cohort_masks(paths, tmp_path / "masks.json")
    settings = ParseSettings(mask_ot="cohort", mask_ob="auto")
    adopt_masks(paths[0], tmp_path / "masks.json", settings, tmp_path / "adopted.json")
    settled = read_profile(tmp_path / "adopted.json").settle(settings)
    assert (settled.mask_ot, settled.mask_ob) == ((1, 2, 5, 0), (0, 0, 4, 0))


def test_a_profile_of_an_earlier_release_is_one_line(tmp_path):
    (tmp_path / "old.json").write_text('{"strand_convention": "standard", "depth": 30}')
    with pytest.raises(TapwoodError, match="another release"):
        read_profile(tmp_path / "old.json")

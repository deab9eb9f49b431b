"""Set a truth set and calls side by side, and find the calls that represent true haplotypes in another way.

Alleles are first matched by their normalised form. Where nearby ones still differ, `search.py` compares haplotypes.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tapwood.genome.reference import Reference
from tapwood.truth.groups import Key, Record, Spelling, group_starts
from tapwood.truth.places import along_genome, rows_by_value
from tapwood.truth.repeats import ContigText
from tapwood.truth.search import Choice, Option, cheapest_agreement
from tapwood.truth.variants import DESCRIPTION, Variants, first_of_each

ABSENT, HETEROZYGOUS, HOMOZYGOUS = range(3)
"""The zygosities of an allele. It is homozygous if every chromosome has it, so a haploid call is too."""


def side_by_side(truth: Variants, calls: Variants, reference: Reference) -> pd.DataFrame:
    """Return a row for each true allele and each allele in the calls, with the columns that `metrics.py` describes."""
    alleles = _merged(truth.alleles[truth.alleles.copies > 0], calls.alleles)
    respelt = np.zeros(len(alleles), bool)
    own = {name: alleles[name].to_numpy() for name in ("quality", "probability")}
    ranks = {name: scores.copy() for name, scores in own.items()}
    called = alleles.called.to_numpy()
    for rows in _respelt_rows(alleles, Spelling(truth.edits), Spelling(calls.edits), reference):
        respelt[rows] = True
        for name, scores in own.items():
            ranks[name][rows[~called[rows]]] = np.fmin.reduce(scores[rows[called[rows]]], initial=np.nan)

    alleles["call_zygosity"] = alleles.call_zygosity.where(~respelt, alleles.truth_zygosity)
    sites = 2 * along_genome(alleles.contig, alleles.position) + (alleles.length.to_numpy() > 0)
    wrong_sites = sites[(alleles.truth_zygosity != alleles.call_zygosity).to_numpy()]
    return alleles.assign(
        is_true=alleles.in_truth | respelt,
        genotype_agrees=~np.isin(sites, wrong_sites),
        called=alleles.call_zygosity != ABSENT,
        rejected=~called,
        stands_in=respelt & ~alleles.in_truth,
        quality=ranks["quality"],
        score=ranks["probability"],
    )


def _merged(truth: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    """Join two tables of alleles into one sorted table, with each allele's zygosity in both and the call's scores."""
    both = pd.concat([truth[DESCRIPTION], calls[DESCRIPTION]], ignore_index=True)
    order = np.lexsort((both.alt, along_genome(both.contig, both.position)))
    both = both.iloc[order]
    is_first, rows = first_of_each(both), np.empty(len(both), np.int64)
    rows[order] = np.cumsum(is_first) - 1
    alleles = both[is_first].reset_index(drop=True)
    for name, values, at, missing in (
        ("truth_zygosity", _zygosity(truth), rows[: len(truth)], ABSENT),
        ("call_zygosity", _zygosity(calls), rows[len(truth) :], ABSENT),
        ("quality", calls.quality.to_numpy(), rows[len(truth) :], np.nan),
        ("probability", calls.probability.to_numpy(), rows[len(truth) :], np.nan),
    ):
        column = np.full(len(alleles), missing, values.dtype)
        column[at] = values
        alleles[name] = column
    return alleles.assign(in_truth=alleles.truth_zygosity != ABSENT, called=alleles.call_zygosity != ABSENT)


def _zygosity(alleles: pd.DataFrame) -> np.ndarray:
    cases = [alleles.copies == 0, alleles.copies == alleles.ploidy]
    return np.select(cases, [ABSENT, HOMOZYGOUS], HETEROZYGOUS).astype(np.int8)


def _respelt_rows(
    alleles: pd.DataFrame, truth: Spelling, calls: Spelling, reference: Reference
) -> Iterator[np.ndarray]:
    """Yield, for each group of nearby variants, the rows on which the files differ although their haplotypes agree."""
    contigs = list(reference.lengths)
    for number, on_contig in rows_by_value(alleles.contig.to_numpy()):
        carried = alleles.iloc[on_contig].query("in_truth or called")
        differs = (carried.truth_zygosity != carried.call_zygosity).to_numpy()
        starts = group_starts(carried)
        flags = (differs, carried.length > 0, carried.in_truth, carried.called)
        differences, indels, true, called = (np.add.reduceat(np.asarray(flag, np.int32), starts) for flag in flags)
        # SNVs alone have only one representation. If one file has nothing in a group, the other can match it only
        # with two or more indels that cancel.
        doubtful = (differences > 0) & (indels >= np.where((true > 0) & (called > 0), 1, 2))
        text, places = ContigText(reference, contigs[number]), along_genome(carried.contig, carried.position)
        rows, positions, alts = carried.index.to_numpy(), carried.position.to_numpy(), carried.alt.to_numpy()
        for start, end in zip(starts[doubtful], np.append(starts, len(carried))[1:][doubtful], strict=True):
            span = places[start], places[end - 1]
            agreed = _agreed_alleles(truth.records(*span), calls.records(*span), text)
            if found := [rows[i] for i in range(start, end) if differs[i] and (positions[i], alts[i]) in agreed]:
                yield np.array(found)


def _agreed_alleles(truth: list[Record], calls: list[Record], text: ContigText) -> set[Key]:
    """Return the alleles of the largest sets of true and called records that give the same two haplotypes."""
    choices = [*(_phasings(record, True) for record in truth), *(_phasings(record, False) for record in calls)]
    kept: set[Key] = set()
    left_out: set[Key] = set()
    if taken := cheapest_agreement(choices, text):
        for record, option in zip([*truth, *calls], taken, strict=True):
            (left_out if option.cost else kept).update(*record.alleles)
    # An allele that is called both as it stands and in another representation must not hide the surplus call.
    return kept if kept.isdisjoint(left_out) else set()


def _phasings(record: Record, is_truth: bool) -> Choice:
    """Return a record's options: either phase at no cost, or to be left out at a cost of 1 for each of its edits."""
    first, second = record.edits
    ways = dict.fromkeys([(first, second), (second, first)])
    return Choice(is_truth, [*(Option(0, way) for way in ways), Option(len({*first, *second}), ((), ()))])

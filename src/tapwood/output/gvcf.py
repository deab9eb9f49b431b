"""Format a gVCF's lines: the VCF's variants, with reference blocks between them."""

import numpy as np

from tapwood.genotyping.blocks import in_gvcf
from tapwood.methylation.reported import Records
from tapwood.output.text import (
    COLON,
    COMMA,
    DOT,
    SLASH,
    TAB,
    ZERO,
    Lines,
    end_line,
    format_lines,
    interleave,
    literal,
    put_base,
    put_byte,
    put_number,
    put_text,
)
from tapwood.output.vcf import format_vcf
from tapwood.runtime.arrays import chosen, joined
from tapwood.runtime.jit import kernel, wide

_USUAL_LINE = 85
"""A block's line usually takes about this many bytes, without the contig's name."""
_NO_ID, _TO_END, _KEYS = map(literal, ("\t.", "\t<*>\t.\t.\tEND", "\tGT:GQ:DP:MIN_DP:PL"))
_EQUALS = ord("=")


def format_gvcf(contig: str, records: Records, blocks: np.ndarray) -> Lines:
    """Return a window's variants and reference blocks as lines, in order of position."""
    calls = joined([chosen(records.calls, in_gvcf(records.calls))])
    calls["reported"] = True
    return interleave(
        [format_vcf(contig, records._replace(calls=calls), True, with_other=True), format_blocks(contig, blocks)]
    )


def format_blocks(contig: str, blocks: np.ndarray) -> Lines:
    """Return a line for each reference block. The genotype of a block whose lowest depth is 0 is missing."""
    return format_lines(_format, contig, len(blocks), _USUAL_LINE, blocks)


@kernel
def _format(lines: Lines, contig: np.ndarray, blocks: np.ndarray) -> int:
    out = lines.text
    for index in range(len(blocks)):
        block = blocks[index]
        size = wide(block["end"]) - block["start"]
        at = put_number(out, put_text(out, lines.starts[index], contig), TAB, block["start"] + 1)
        at = put_text(out, put_base(out, put_text(out, at, _NO_ID), TAB, block["ref"]), _TO_END)
        at = put_text(out, put_number(out, at, _EQUALS, block["end"]), _KEYS)
        for copy in range(block["ploidy"]):
            at = put_byte(out, put_byte(out, at, SLASH if copy else TAB), ZERO if block["least_depth"] else DOT)
        at = put_number(out, at, COLON, block["least_quality"][block["ploidy"] - 1])
        at = put_number(out, at, COLON, (block["depths"] + size // 2) // size)
        at = put_number(out, put_number(out, at, COLON, block["least_depth"]), COLON, 0)
        # A haploid's confidence is that against another allele alone, and so against two copies of it too.
        as_haploid, as_diploid = block["least_quality"][0], block["least_quality"][1]
        if block["ploidy"] == 2:
            at, as_haploid = put_number(out, at, COMMA, as_diploid), max(as_haploid, as_diploid)
        end_line(lines, index, put_number(out, at, COMMA, as_haploid), block["start"], block["end"])
    return len(blocks)

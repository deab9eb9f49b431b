"""Options that several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict, TypeVar

import click

from tapwood.device import DEVICE_CHOICES
from tapwood.errors import TapwoodError
from tapwood.settings import SEXES, STRAND_CONVENTIONS, CallSettings, Chemistry, ParseSettings, parse_mask
from tapwood.threads import usable_cores

Command = TypeVar("Command", bound=Callable[..., Any])


class NumberRange(click.FloatRange):
    """Click's own lets NaN through, which is neither under nor over a bound."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


PATH = click.Path(path_type=Path, readable=False, allow_dash=True)  # the library's own checks give the better message
RATE = NumberRange(0, 1)
_PARSE, _CHEMISTRY = ParseSettings(), Chemistry()


def _flags(text: str) -> int:
    flags = int(text, 16) if str(text).lower().startswith("0x") else int(text)
    if not 0 <= flags < 1 << 16:
        raise ValueError(f"{text} is not a set of SAM flags")
    return flags


def _all(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


reference_option = click.option(
    "-r", "--fasta-file", type=PATH, required=True, metavar="FASTA", help="The reference genome."
)
region_option = click.option(
    "-l", "--region", "regions", multiple=True, metavar="REGION", help="chr, chr:start-end or @file.bed. Repeatable."
)
truth_options = _all(
    click.option("--truth", type=PATH, required=True, metavar="VCF", help="The sample's true variants."),
    click.option("--confident", type=PATH, required=True, metavar="BED", help="Where the truth set is complete."),
)
model_option = click.option(
    "--model", type=PATH, metavar="FILE", help="From tapwood train.  [default: the starter model]"
)
ml_option = click.option("--ml", type=RATE, default=CallSettings.ml, help="The probability at which an allele passes.")
ploidy_options = _all(
    click.option("--sex", type=click.Choice(SEXES), default=CallSettings.sex, help="A male's X and Y are haploid."),
    click.option("--haploid", multiple=True, metavar="CONTIG", help="Call this contig as haploid. Repeatable."),
)
threads_option = click.option(
    "-@",
    "--threads",
    type=click.IntRange(min=1),
    default=usable_cores,
    show_default="every usable core",
    help="CPU threads.",
)
device_options = _all(
    click.option("--device", type=click.Choice(DEVICE_CHOICES), default="auto", help="Where the stages run."),
    click.option("--gpu", is_flag=True, help="The same as --device gpu."),
)
chemistry_options = _all(
    click.option("--conversion-rate", default=_CHEMISTRY.conversion_rate, help="Of a methylated C."),
    click.option("--background-rate", default=_CHEMISTRY.background_rate, help="Of an unmethylated C."),
)
read_options = _all(
    click.option("-q", "--min-mapq", type=click.IntRange(0, 255), default=_PARSE.min_mapq, help="Of a read."),
    click.option("-Q", "--min-baseq", type=click.IntRange(0, 93), default=_PARSE.min_baseq, help="Of a base."),
    click.option(
        "-f",
        "--include-flags",
        type=_flags,
        metavar="FLAGS",
        default=_PARSE.include_flags,
        help="A read needs all of these. Flags of pairs do not apply to single-end reads.",
    ),
    click.option(
        "-F", "--exclude-flags", type=_flags, metavar="FLAGS", default=_PARSE.exclude_flags, help="And none of these."
    ),
    click.option("--unpaired", is_flag=True, expose_value=False, help="Accepted; single-end reads need no flag."),
    click.option(
        "--nOT",
        "mask_ot",
        default="0,0,0,0",
        metavar="A,B,C,D|auto",
        help="Bases of OT fragments that give no methylation: at read 1's 5' and 3' ends, then at read 2's. "
        "With auto, those that the library's M-bias calls for.",
    ),
    click.option("--nOB", "mask_ob", default="0,0,0,0", metavar="A,B,C,D|auto", help="The same for OB fragments."),
    click.option(
        "--max-coverage",
        type=click.IntRange(1, 100_000),
        default=_PARSE.max_coverage,
        help="The most fragments that score one site. Counts use all.",
    ),
    click.option(
        "--strand-convention",
        type=click.Choice(STRAND_CONVENTIONS),
        default=_PARSE.strand_convention,
        help="In a reversed library, read 2 is the original strand.",
    ),
)


class StageSettings(TypedDict):
    """What every command that runs the stages takes, as fields of `CallJob`."""

    device: str
    threads: int
    parse: ParseSettings
    chemistry: Chemistry


def stage_settings(
    mask_ot: str,
    mask_ob: str,
    conversion_rate: float,
    background_rate: float,
    device: str,
    gpu: bool,
    threads: int,
    **filters: Any,
) -> StageSettings:
    """From the values of `read_options`, `chemistry_options`, `device_options` and `threads_option`."""
    if gpu and device == "cpu":
        raise TapwoodError("--gpu and --device cpu contradict each other; give one")
    return StageSettings(
        device="gpu" if gpu else device,
        threads=threads,
        parse=ParseSettings(mask_ot=parse_mask(mask_ot), mask_ob=parse_mask(mask_ob), **filters),
        chemistry=Chemistry(conversion_rate, background_rate),
    )

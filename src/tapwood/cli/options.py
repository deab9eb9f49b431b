"""Options that several commands share. Those of the stages are derived from their settings."""

import dataclasses
import functools
import itertools
import math
import os
import re
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tapwood.model.starter import STARTER_MODEL
from tapwood.reads.settings import COHORT, ParseSettings
from tapwood.runtime.device import Compute, may_use_cuda
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.process import start_up
from tapwood.runtime.setting import Setting, settings_of

if typing.TYPE_CHECKING:
    from tapwood.reads.alignments import Alignments

Command = Callable[..., Any]

_NUMBER = re.compile(r"[-+.\deE]+")


class NumberRange(click.FloatRange):
    """A range of floats that refuses NaN. Click's own lets it through, since it is neither under nor over a bound."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


class BareValueCommand(click.Command):
    """A command with an option whose number may be left out.

    In `--ml reads.bam`, Click alone would take the file for the number. So where an existing path follows such an
    option, the option is given its default.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [option for option in self.params if isinstance(option, click.Option) and not option.is_flag]
        bare = {
            flag: option.flag_value for option in options for flag in option.opts if type(option.flag_value) is float
        }
        words = list(args)
        for at, (word, following) in enumerate(itertools.pairwise(args)):
            if word in bare and not _NUMBER.fullmatch(following) and os.path.lexists(following):
                words[at] = f"{word}={bare[word]}"
        return super().parse_args(ctx, words)


PATH = click.Path(path_type=Path, readable=False, allow_dash=True)
"""The type of a path. Click does not check the file, since Tapwood's own checks give the better message."""
RATE = NumberRange(0, 1)

reads_argument = click.argument("reads", type=PATH, nargs=-1, required=True)
reference_option = click.option(
    "-r", "--fasta-file", type=PATH, required=True, metavar="FASTA", help="The reference genome."
)
region_option = click.option(
    "-l",
    "--region",
    "regions",
    multiple=True,
    metavar="REGION",
    help="chr, chr:start-end, chr:start- (to the contig's end), chr:position (one base) or @file.bed. Repeatable.",
)
model_option = click.option(
    "--model",
    type=PATH,
    metavar="FILE",
    default=STARTER_MODEL,
    show_default="the starter model",
    help="From tapwood train.",
)


normal_option = click.option(
    "--normal", type=PATH, multiple=True, metavar="FILE", help="The reads of the tumour's normal. Repeatable."
)


def file_option(flag: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag, type=PATH, metavar="FILE", help=help)


def sample_name(given: str | None, alignments: "Alignments") -> str:
    """Return the name that the user gave, or else the read groups' one sample, or else the first file's name."""
    from tapwood.output.header import check_sample_name

    in_header = alignments.sample_names
    if given is None and len(in_header) > 1:
        raise TapwoodError(
            f"{alignments.label}: reads of several samples ({', '.join(in_header[:3])}); call each alone, or give "
            "--sample-name to call them as one"
        )
    return next(iter(in_header), "") or alignments.paths[0].stem if given is None else check_sample_name(given)


def truth_options(command: Command) -> Command:
    """Add the options `--truth` and `--confident` to a command."""
    truth = click.option("--truth", type=PATH, required=True, metavar="VCF", help="The sample's true variants.")
    where = click.option("--confident", type=PATH, required=True, metavar="BED", help="Where the truth is complete.")
    return truth(where(command))


def option_of(kind: Any, name: str) -> Callable[[Command], Command]:
    """Return the option for the field `name` of the settings class `kind`."""
    return next(_option(*described) for described in settings_of(kind) if described[0] == name)


def settings(argument: str, kind: Any, *names: str) -> Callable[[Command], Command]:
    """Return a decorator that adds the options of the settings class `kind`, or only those of the named fields.

    The command gets their values as one instance of the class, in the parameter that `argument` names.
    """
    names = names or tuple(name for name, _, defined in settings_of(kind) if defined.flags)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_settings(**values: Any) -> Any:
            chosen = kind(**{name: values.pop(name) for name in names})
            return command(**values, **{argument: chosen})

        decorated: Command = with_settings
        for name in reversed(names):
            decorated = option_of(kind, name)(decorated)
        return decorated

    return decorate


def stage_options(command: Command) -> Command:
    """Add the options of every command that parses reads. The command gets them as `parse` and `compute`."""

    @settings("parse", ParseSettings)
    @click.option("--unpaired", is_flag=True, expose_value=False, help="Accepted; single-end reads need no flag.")
    @settings("compute", Compute)
    @click.option("--gpu", is_flag=True, help="The same as --device gpu.")
    @functools.wraps(command)
    def checked(parse: ParseSettings, compute: Compute, gpu: bool, **values: Any) -> Any:
        if gpu and not may_use_cuda(compute.device):
            raise TapwoodError(f"--gpu and --device {compute.device} contradict each other; give one")
        if COHORT in (parse.mask_ot, parse.mask_ob):
            raise TapwoodError(f"end mask {COHORT!r}: only the workflow has a cohort; give auto, or four numbers")
        compute = dataclasses.replace(compute, device="gpu") if gpu else compute
        start_up(compute.device)
        return command(parse=parse, compute=compute, **values)

    return checked


def named_paths(option: str, texts: tuple[str, ...], example: str, ignore_case: bool = False) -> dict[str, Path]:
    """Return the paths by name, from the values of an option that takes `NAME=FILE`. `example` is for the error."""
    paths = {}
    for text in texts:
        name, _, path = text.partition("=")
        name = name.strip().lower() if ignore_case else name
        if not name or not path:
            raise TapwoodError(f"{option} {text}: not understood; write {example}")
        if name in paths:
            raise TapwoodError(f"{option} {text}: the name {name} is used twice; give each file its own")
        paths[name] = Path(path).expanduser()  # a shell leaves a ~ after the = alone
    return paths


def _option(name: str, kind: Any, defined: Setting) -> Callable[[Command], Command]:
    """Build the Click option for a setting, from its field's name and type and its definition."""
    ranges: dict[Any, Any] = {
        int: click.IntRange,
        int | None: click.IntRange,
        float: NumberRange,
        float | None: NumberRange,
    }
    number = ranges[kind](defined.minimum, defined.maximum) if defined.minimum is not None else None
    details = {"type": click.Choice(defined.choices) if defined.choices else number, "default": defined.default}
    if read := defined.read:

        def convert(text: str) -> Any:
            try:
                return number(read(text)) if number else read(text)
            except ValueError as error:
                raise TapwoodError(f"{defined.flags.split()[-1]}: {error}") from None

        details["type"] = convert
    details |= {"flag_value": defined.default} if defined.may_be_bare else {}
    repeatable = typing.get_origin(kind) is tuple
    help = f"{defined.help} Repeatable." if repeatable else defined.help
    return click.option(
        *defined.flags.split(),
        name,
        is_flag=kind is bool,
        multiple=repeatable,
        metavar=defined.metavar,
        help=help,
        **details,
    )

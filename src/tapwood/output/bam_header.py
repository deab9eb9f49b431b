"""Make one BAM header for the records of all of a sample's files."""

import logging
import re
from collections.abc import Sequence

from tapwood import __version__
from tapwood.genome.reference import Reference
from tapwood.output.header import ESCAPES
from tapwood.reads.header import Header
from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)


def merge_headers(headers: Sequence[Header], reference: Reference, command: str, description: str) -> Header:
    """Return the files' headers merged into one, with a `@PG` line for this command and its `description`.

    Where two lines have the same name, the first file's stays. The reference's contigs come in the reference's order.
    """
    lengths: dict[str, int] = {}
    lines: dict[tuple[str, str], str] = {}
    for header in headers:
        for name, length in zip(header.names, header.lengths, strict=True):
            if lengths.setdefault(name, length) != length:
                raise TapwoodError(f"contig {name} has two lengths among the reads' files; use files of one build")
        for line in filter(None, header.text.replace("\r\n", "\n").split("\n")):
            named = re.search(r"\t(?:SN|ID):([^\t]*)", line) if line[:3] in ("@SQ", "@RG", "@PG") else None
            kept = lines.setdefault((line[:3], named[1] if named else line), line)
            if named and kept != line and line.startswith("@RG"):
                log.warning("read group %s differs between the files; the new BAM's header has the first's", named[1])

    in_order = (name for name in reference.lengths if name in lengths)
    names = [next(in_order) if name in reference.lengths else name for name in lengths]
    programs = [name for kind, name in lines if kind == "@PG"]
    own = next(
        name for count in range(len(programs) + 1) if (name := f"tapwood{f'.{count}' * bool(count)}") not in programs
    )
    previous = f"\tPP:{programs[-1]}" if programs else ""
    text = [
        "@HD\tVN:1.6\tSO:coordinate",
        *(lines.get(("@SQ", name), f"@SQ\tSN:{name}\tLN:{lengths[name]}") for name in names),
        *(line for (kind, _), line in lines.items() if kind not in ("@HD", "@SQ")),
        f"@PG\tID:{own}\tPN:tapwood{previous}\tVN:{__version__}\tDS:{description}\tCL:{command.translate(ESCAPES)}\n",
    ]
    return Header("\n".join(text), names, [lengths[name] for name in names])

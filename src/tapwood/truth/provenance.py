"""Find the regions that the model behind a file of calls was trained on."""

import gzip
import logging
import zlib
from pathlib import Path

from tapwood.genome.reference import Reference, bare_name
from tapwood.genome.regions import Regions
from tapwood.model.file import load_model, model_hash
from tapwood.model.starter import STARTER_MODEL, STARTERS
from tapwood.output.header import MODEL_KEY
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import require_file

log = logging.getLogger(__name__)

_HEAD = 1 << 20  # This many bytes of a VCF are searched for the header line that names its model.
_FIRST_STARTER = "ee0e5a25119c4f8815ceb5f0fe5dcd4b87911fa2595b9de2d87169841138aaee"
"""The VCFs of release 0.1 name this SHA-256. That starter model was trained within the present one's regions."""


def training_regions(calls: Path, model: Path | None, reference: Reference) -> Regions | None:
    """Return the training regions of `model`, or of a starter model if it made the calls, or else None.

    Contigs are matched with or without `chr`. Positions are not lifted between genome builds.
    """
    models = [require_file(model)] if model and model != STARTER_MODEL else list(STARTERS.values())
    recorded = _recorded_model(calls)
    its_own = [path for path in models if model_hash(path) == recorded]
    its_own += [STARTER_MODEL] * (recorded == _FIRST_STARTER and model_hash(models[0]) == model_hash(STARTER_MODEL))
    if model is None and not its_own:
        if recorded is not None:
            log.warning(
                "%s: may overlap the regions that trained its model; name the model with --model to check", calls
            )
        return None
    regions = load_model((its_own or models)[0]).trained_on
    if recorded is not None and not its_own:
        raise TapwoodError(f"{calls}: made with another model than {model}; name the model that made these calls")
    return regions_on(reference, regions)


def regions_on(reference: Reference, regions: Regions) -> Regions:
    """Return a model's regions under the reference's own contig names, without the contigs that it lacks."""
    names = {bare_name(contig): contig for contig in reference.lengths}
    found = Regions({})
    for contig in regions:
        if name := contig if contig in reference.lengths else names.get(bare_name(contig)):
            found |= Regions({name: regions[contig]})
    return found


def _recorded_model(calls: Path) -> str | None:
    """Return the hash of the model that the VCF's header names, or None if it names none, as another caller's does."""
    with calls.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    try:
        with (gzip.open if compressed else open)(calls, "rb") as file:
            _, found, rest = file.read(_HEAD).partition(f"\n{MODEL_KEY}".encode())
    except (OSError, EOFError, zlib.error):
        return None  # the reader of the calls will say what is wrong
    return rest[:64].decode(errors="replace") if found else None

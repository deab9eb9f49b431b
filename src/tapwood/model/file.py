"""Read and write the model file, a zip of a JSON manifest and NumPy arrays, as docs/reference/model.md has it."""

import hashlib
import io
import json
import logging
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tapwood.chemistry.rates import CHEMISTRIES, TAPS
from tapwood.evidence.classes import CLASS_NAMES
from tapwood.features.columns import FEATURE_NAMES
from tapwood.forest.calibration import Platt, logistic
from tapwood.forest.ensemble import Forest
from tapwood.genome.regions import Regions
from tapwood.model.examples import FOREST_NAMES
from tapwood.model.somatic import GERMLINE, PURPOSES
from tapwood.model.starter import starter_for
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import require_file, whole_file

log = logging.getLogger(__name__)

FORMAT = "tapwood-model"
FORMAT_VERSION = 1
_SMOOTHING = 0.001  # This share of the vote keeps unanimous log-odds finite. Stored curves depend on its value.
_MANIFEST = "model.json"
_VARIANTS = {name: "snv" if name in CLASS_NAMES else name for name in FOREST_NAMES}
_MOST_BYTES = 4 << 30  # A file that unpacks to more bytes is refused before it can fill the memory.
_STEEPEST = 1e6  # A curve's |slope| + |intercept| must be less. That is far above any fit, and far from overflow.
_DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError, RuntimeError)
_NONSENSE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, MemoryError)


class CalibratedForest(NamedTuple):
    """This holds a forest, the names of its columns, and the curves that turn its votes into a probability."""

    forest: Forest
    features: tuple[str, ...]
    curves: Mapping[int, Platt]
    """Each curve's key is the least depth at which it applies. The keys rise from 0."""
    baselines: np.ndarray | None = None
    """These are typical rows of `features`, from which explanations start. A file need not have them."""

    def probability(self, votes: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """Return each allele's probability, from its vote and the Platt curve for its depth (Platt 1999)."""
        lines = np.array([(curve.slope, curve.intercept) for curve in self.curves.values()])
        slopes, intercepts = lines.take(self._band_of(depths), axis=0).T
        return logistic(slopes * vote_log_odds(votes, self.forest) + intercepts)

    def bands(self, depths: np.ndarray) -> list[tuple[np.ndarray, Platt]]:
        """Return a (mask, curve) pair for each curve, where the mask marks the depths at which it applies."""
        bands = self._band_of(depths)
        return [(bands == band, curve) for band, curve in enumerate(self.curves.values())]

    def _band_of(self, depths: np.ndarray) -> np.ndarray:
        return np.searchsorted(list(self.curves), depths, side="right") - 1


def vote_log_odds(votes: np.ndarray, forest: Forest) -> np.ndarray:
    """Return ln((s + 0.001) / (1.001 - s)) for each share s of the full vote, the score that Platt scaling takes.

    A curve on the share itself errs by 0.1 in the middle of the range, and cannot exceed about QUAL 26.
    """
    share = votes / forest.full_vote
    return np.log((share + _SMOOTHING) / (1 - share + _SMOOTHING))


class Model(NamedTuple):
    """A model has a forest for each class of SNV and one for indels, keyed by the class's name."""

    forests: Mapping[str, CalibratedForest]
    trained_on: Regions
    """The rows that trained or calibrated the model lie in these regions."""
    provenance: Mapping[str, Any]
    chemistry: str = TAPS
    """The chemistry of the reads that it was trained on. A file that names none is of TAPS."""
    purpose: str = GERMLINE
    """One of `PURPOSES`. A file that names none is a germline model."""

    def ceilings(self) -> np.ndarray:
        """Return, for each of `FOREST_NAMES`, the probability that a unanimous vote gives at a deep site."""
        entries = [self.forests[name] for name in FOREST_NAMES]
        return np.concatenate(
            [entry.probability(np.array([entry.forest.full_vote]), np.array([max(entry.curves)])) for entry in entries]
        )


def save_model(model: Model, path: Path) -> None:
    """Write a model file. The same model always gives the same bytes."""
    contigs = list(model.trained_on)
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "chemistry": model.chemistry,
        **({} if model.purpose == GERMLINE else {"purpose": model.purpose}),
        "provenance": model.provenance,
        "trained_on_contigs": contigs,
        "forests": [
            {
                "name": name,
                "variant": _VARIANTS[name],
                "features": entry.features,
                "platt": [{"from_depth": depth, **vars(curve)} for depth, curve in entry.curves.items()],
            }
            | ({} if entry.baselines is None else {"has_baselines": True})
            for name, entry in model.forests.items()
        ],
    }
    intervals = [np.insert(model.trained_on[contig], 0, number, axis=1) for number, contig in enumerate(contigs)]
    arrays = {"trained_on": np.concatenate([np.zeros((0, 3), np.int64), *intervals])}
    for name, entry in model.forests.items():
        arrays |= {f"{name}/{key}": array for key, array in entry.forest.to_arrays().items()}
        if entry.baselines is not None:
            arrays[f"{name}/baselines"] = entry.baselines

    with whole_file(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1), zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            buffer = io.BytesIO()
            np.save(buffer, array, allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), buffer.getvalue(), zipfile.ZIP_DEFLATED)


def load_model(path: Path) -> Model:
    """Read and check a model file of any release, and return a model that has all four forests."""
    try:
        with zipfile.ZipFile(require_file(path)) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
                raise ValueError("it unpacks to more than 4 GiB")
            model = _read(archive, path)
        model = model if "indel" in model.forests else _with_indel_forest(model, path)
        return _with_baselines(model, path)
    except _DAMAGE + _NONSENSE as error:
        cause = " ".join(str(error).split())[:100]
        raise TapwoodError(f"{path}: damaged, or not a Tapwood model ({cause}); copy or train it again") from error


def _with_indel_forest(model: Model, path: Path) -> Model:
    """Migrate a model of release 0.1, which called only SNVs, to what training makes of a sample without indels.

    It gains the starter model's indel forest, the regions that trained that forest, and a warning that says so.
    """
    starter = load_model(starter_for(model.chemistry))
    warning = "no indel forest was grown, so the starter model's is used"
    log.info("%s: %s", path, warning)
    return Model(
        {**model.forests, "indel": starter.forests["indel"]},
        model.trained_on | starter.trained_on,
        {**model.provenance, "warnings": [*model.provenance.get("warnings", ()), warning]},
        model.chemistry,
    )


def _with_baselines(model: Model, path: Path) -> Model:
    """Give the starter model's baselines to each forest that has none, since the format leaves them optional."""
    forests = dict(model.forests)
    if lacking := [name for name, entry in forests.items() if entry.baselines is None]:
        log.info("%s: holds no baselines, so any explanations start from the starter model's", path)
        starter = load_model(starter_for(model.chemistry)).forests
        for name in lacking:
            columns = [starter[name].features.index(feature) for feature in forests[name].features]
            forests[name] = forests[name]._replace(baselines=np.asarray(starter[name].baselines)[:, columns])
    return model._replace(forests=forests)


def model_hash(path: Path) -> str:
    """Return the file's SHA-256 in hexadecimal, as a VCF's header records it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read(archive: zipfile.ZipFile, path: Path) -> Model:
    def array(member: str) -> np.ndarray:
        return np.lib.format.read_array(io.BytesIO(archive.read(member)), allow_pickle=False)

    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] != FORMAT:
        raise ValueError("it is of another format")
    if manifest["format_version"] != FORMAT_VERSION:
        raise TapwoodError(f"{path}: model format {manifest['format_version']!r} is unknown here; upgrade Tapwood")
    if (chemistry := manifest.get("chemistry", TAPS)) not in CHEMISTRIES:
        raise TapwoodError(f"{path}: the model is of the chemistry {chemistry!r}, unknown here; upgrade Tapwood")
    if (purpose := manifest.get("purpose", GERMLINE)) not in PURPOSES:
        raise TapwoodError(f"{path}: the model is for {purpose!r} variants, unknown here; upgrade Tapwood")

    entries = {
        entry["name"]: entry for entry in manifest["forests"] if entry["variant"] == _VARIANTS.get(entry["name"])
    }
    forests = {}
    for name in (name for name in FOREST_NAMES if name in entries or name in CLASS_NAMES):
        features = tuple(entries[name]["features"])
        if unknown := [feature for feature in features if feature not in FEATURE_NAMES]:
            raise TapwoodError(f"{path}: the model uses the feature {unknown[0]!r}, unknown here; upgrade Tapwood")
        members = [member for member in archive.namelist() if member.startswith(f"{name}/")]
        arrays = {Path(member).stem: array(member) for member in members}
        forest = Forest.from_arrays(arrays)
        baselines = arrays["baselines"] if entries[name].get("has_baselines") else None
        curves = {int(c["from_depth"]): Platt(float(c["slope"]), float(c["intercept"])) for c in entries[name]["platt"]}
        finite = all(abs(curve.slope) + abs(curve.intercept) < _STEEPEST for curve in curves.values())
        if forest.n_features != len(features) or not finite or list(curves) != sorted(curves) or min(curves) != 0:
            raise ValueError(f"the {name} forest does not fit its description")
        if baselines is not None and not _are_rows(baselines, len(features)):
            raise ValueError(f"the {name} forest's baselines are not rows of its features")
        forests[name] = CalibratedForest(forest, features, curves, baselines)

    intervals = array("trained_on.npy")
    contigs = enumerate(manifest["trained_on_contigs"])
    trained_on = Regions({str(contig): intervals[intervals[:, 0] == number, 1:] for number, contig in contigs})
    return Model(forests, trained_on, dict(manifest["provenance"]), chemistry, purpose)


def _are_rows(table: np.ndarray, width: int) -> bool:
    well_formed = table.dtype == np.float32 and table.shape[1:] == (width,) and len(table) > 0
    return well_formed and bool(np.isfinite(table).all())

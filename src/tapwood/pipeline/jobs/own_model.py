"""Choose the model of a sample in a run that trains one."""

import logging
from pathlib import Path

from tapwood.chemistry.rates import TITLES
from tapwood.model.file import load_model
from tapwood.model.starter import STARTER_MODEL
from tapwood.pipeline.trained import TRAINED_MODEL
from tapwood.profile.library import read_profile

log = logging.getLogger(__name__)


def own_model(model: Path, profile: Path) -> Path:
    """Return the run's model, or the starter if the workflow trained it on another chemistry than the sample's.

    Only the profile knows the chemistry, so the rules cannot choose. A model that the user brought is never replaced.
    """
    chemistry = read_profile(profile).chemistry_name
    if not model.match(str(TRAINED_MODEL)) or load_model(model).chemistry == chemistry:
        return model
    log.info("%s is of another chemistry, so the starter model of %s is used", model, TITLES[chemistry])
    return STARTER_MODEL

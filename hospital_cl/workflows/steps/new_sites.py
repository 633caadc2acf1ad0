"""How unfamiliar the current version finds the sites that it has not learned."""

from collections import defaultdict
from contextlib import suppress

from hospital_cl.workspace.folder import STORAGE_ERRORS, Workspace
from hospital_cl.workspace.studies import StudyFacts
from hospital_cl.workspace.versions import Version, add_unfamiliarity, stored_unfamiliarity

STUDIES_A_SITE, SLICES_A_STUDY = 20, 5


def unfamiliar_shares(workspace: Workspace, version: Version, studies: list[StudyFacts]) -> dict[str, float]:
    """By site, from a sample of its studies. The model is loaded only for those that it has not measured yet."""
    samples: dict[str, list[int]] = defaultdict(list)
    # Pseudonyms are in random order, and the first few seldom change as a site grows.
    for study in sorted(studies, key=lambda study: study.pseudonym):
        if study.site not in version.manifest.sites and study.slice_count and len(samples[study.site]) < STUDIES_A_SITE:
            samples[study.site].append(study.study)
    known = stored_unfamiliarity(workspace, version.number)
    if missing := [study for sample in samples.values() for study in sample if study not in known]:
        measured = _measure(workspace, version, missing)
        with suppress(*STORAGE_ERRORS), workspace.transaction():  # A reader need not be allowed to write.
            add_unfamiliarity(workspace, version.number, measured)
        known |= measured
    limit = version.manifest.unfamiliar_above
    return {site: sum(known[study] > limit for study in sample) / len(sample) for site, sample in samples.items()}


def _measure(workspace: Workspace, version: Version, studies: list[int]) -> dict[int, float]:
    from hospital_cl.core.patient_rule import series_unfamiliarity
    from hospital_cl.core.progress import progress
    from hospital_cl.learning.device import CPU
    from hospital_cl.learning.inference import exported_outputs
    from hospital_cl.learning.model import load_classifier
    from hospital_cl.workspace.snapshot import slices_along

    # On the CPU, as an update may be using the GPU.
    model, measured = load_classifier(version.manifest.architecture, version.weights(), CPU), {}
    with progress("Looking at the studies of new sites", len(studies)) as advance:
        for study in studies:
            _, unfamiliarity = exported_outputs(model, slices_along(workspace, study, SLICES_A_STUDY))
            measured[study] = series_unfamiliarity(unfamiliarity)
            advance(1)
    return measured

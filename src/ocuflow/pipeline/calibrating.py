"""`ocuflow calibrate`: a new package whose probabilities and decisions suit one site."""

import os
from dataclasses import replace
from pathlib import Path

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import counted
from ocuflow.core.storage import fingerprint, write_json
from ocuflow.data.confounds import describe_confounds
from ocuflow.data.ingestion import SAMPLE
from ocuflow.data.mapping import LabelMap
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.site_calibration import cross_validate, fit_site
from ocuflow.evaluation.site_plan import advice_on, caveats_of, plan_site, require_sound
from ocuflow.evaluation.site_summary import SiteSummary, site_metrics
from ocuflow.evaluation.summary import case_counts
from ocuflow.evaluation.within_sources import confounds_in, within_sources
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.card import Card
from ocuflow.packaging.assembly import copy_network
from ocuflow.packaging.exporting import new_folder
from ocuflow.packaging.provenance import CALIBRATED, IMPORTED, checked_card, origin_of
from ocuflow.packaging.seen_images import SeenImages
from ocuflow.pipeline.datasets.exports import Export
from ocuflow.pipeline.external import predict_export
from ocuflow.pipeline.loading import load_model
from ocuflow.pipeline.outputs import check_folder
from ocuflow.pipeline.workspace import Workspace
from ocuflow.reporting.site import calibrated_readme, print_calibration


def calibrate(name: str, export: Export, label_map: LabelMap, target: Path, asked: dict[str, float]) -> Card:
    """Write the calibrated package to the new folder `target`, and return its card.

    `asked` has the promises that are to differ from the model's own, by the fields of `Promises`.
    """
    _check_target(target)
    model = load_model(name)
    card = checked_card(model)
    seen = SeenImages.read(model.folder)
    promises = promises_for(card, asked)
    predictions, cohort = predict_export(model, export, label_map, Workspace.find())

    site, confound_caveats = _without_confounds(predictions)
    plan = plan_site(site, card.calibration, promises, cohort.findings)
    held_out = cross_validate(site, card.calibration, plan)
    after = site_metrics(held_out, plan.findings)
    require_sound(held_out, plan, after)
    summary = SiteSummary(
        model=model.name,
        images=len(site),
        patients=len(set(site.patients)),
        cases={finding: count for finding, count in case_counts(site).items() if finding in plan.findings},
        promises=promises,
        before=site_metrics(site, plan.findings),
        after=after,
        assumptions=cohort.assumptions,
        advice=(*advice_on(held_out, plan, after), *(caveat for caveat in cohort.caveats if caveat != SAMPLE)),
    )

    calibration = fit_site(site, card.calibration, plan)
    origin = (
        f"Calibrated from {model.name} on {counted(summary.patients, 'patient')} of one site, and for that site only."
    )
    notes = (origin, *confound_caveats, *caveats_of(site, card.calibration, plan), *calibration.notes)
    lineage = origin_of(model) | {"patients": summary.patients, "images": summary.images, "data_hash": _data_hash(site)}
    card = _calibrated(card, replace(calibration, notes=notes), lineage, is_sample=SAMPLE in cohort.caveats)

    with new_folder(target) as package:
        copy_network(model.folder, package)
        card.write(package)
        untested = replace(seen, tested=seen.tested[:0], probabilities=seen.probabilities[:0])
        untested.with_seen(cohort.sketches).write(package)
        write_json(package / "calibration.json", summary)
        (package / "README.md").write_text(calibrated_readme(summary, card), encoding="utf-8")
    print_calibration(summary, card)
    return card


def promises_for(card: Card, asked: dict[str, float]) -> Promises:
    """Return the model's promises, or the usual ones if it has none, with those that are asked for in their place."""
    for name, share in asked.items():
        if not 0 < share < 1:
            raise OcuflowError(f"--{name.replace('_', '-')}: expected a share between 0 and 1, found {share:g}")
    if "sensitivity" in asked and "max_false_alarms" in asked:
        raise OcuflowError("--sensitivity takes the place of --max-false-alarms; give one of the two")
    if "sensitivity" in asked and card.spec.exclusive:
        raise OcuflowError(f"--sensitivity: a {card.spec.kind} model predicts one class, and has no threshold to set")
    promises = card.calibration.promises or Promises()
    if "max_false_alarms" in asked:
        promises = replace(promises, sensitivity=None)
    return replace(promises, **asked)


def _check_target(target: Path) -> None:
    is_empty_folder = target.is_dir() and not target.is_symlink() and not any(target.iterdir())
    if os.path.lexists(target) and not is_empty_folder:
        raise OcuflowError(f"{target} exists already; name a new folder")
    check_folder("--out", target)


def _without_confounds(predictions: Predictions) -> tuple[Predictions, list[str]]:
    """Return the images whose labels their camera does not give away, and a caveat if those are not all."""
    confounds = confounds_in(predictions)
    if not confounds:
        return predictions, []
    within = within_sources(predictions, confounds)
    named = describe_confounds(confounds)
    if within.refused.all():
        raise OcuflowError(
            f"{named}, and no camera has both diseased and healthy eyes. Thresholds from these images would tell the "
            "cameras apart. Label patients of both kinds from each camera",
            private=False,
        )
    caveat = (
        f"{named} in the site's images. So it is calibrated within sources, on {len(within):,} of the "
        f"{len(predictions):,} images."
    )
    out.print(caveat)  # now, since it may be why too few are left
    return within, [caveat]


def _calibrated(card: Card, calibration: Calibration, site: dict[str, object], is_sample: bool) -> Card:
    """Return the card with a name and a lineage that say that it is calibrated."""
    lineage = {key: value for key, value in card.lineage.items() if key != IMPORTED} | {CALIBRATED: site}
    if is_sample:
        lineage["sample"] = True
        card = replace(card, caveats=tuple(dict.fromkeys([SAMPLE, *card.caveats])))
    run = f"{card.run.removesuffix(f'-{CALIBRATED}')}-{CALIBRATED}"
    return replace(card, run=run, calibration=calibration, lineage=lineage)


def _data_hash(site: Predictions) -> str:
    return fingerprint(sorted(zip(site.images.digest, site.y_true.tolist(), strict=True)))

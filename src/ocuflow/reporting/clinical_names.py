"""The names that clinicians use for findings. Tables keep the labels; only pages show these."""

import re
from collections import Counter

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec

CLINICAL_NAMES = {
    "normal": "Normal",
    "amd": "Age-related macular degeneration",
    "armd": "Age-related macular degeneration",
    "cataract": "Cataract",
    "cnv": "Choroidal neovascularisation",
    "csme": "Clinically significant macular oedema",
    "diabetic_retinopathy": "Diabetic retinopathy",
    "dme": "Diabetic macular oedema",
    "dmo": "Diabetic macular oedema",
    "dr": "Diabetic retinopathy",
    "drusen": "Drusen",
    "erm": "Epiretinal membrane",
    "glaucoma": "Glaucoma",
    "no_dr": "No diabetic retinopathy",
    "npdr": "Non-proliferative diabetic retinopathy",
    "pdr": "Proliferative diabetic retinopathy",
    "referable_dr": "Referable diabetic retinopathy",
    "rop": "Retinopathy of prematurity",
}
# Elsewhere these may mean just what they say.
ODIR_NAMES = {
    "diabetes": "Diabetic retinopathy",
    "hypertension": "Hypertensive retinopathy",
    "myopia": "Pathological myopia",
    "other": "Other abnormality",
}
# The international clinical scale, from grade 0 to 4.
RETINOPATHY_GRADES = (
    "No diabetic retinopathy",
    "Mild non-proliferative diabetic retinopathy",
    "Moderate non-proliferative diabetic retinopathy",
    "Severe non-proliferative diabetic retinopathy",
    "Proliferative diabetic retinopathy",
)
RETINOPATHY_GRADE = re.compile(r"(dr|(diabetic_)?retinopathy)(_grade|_level)?_(?P<grade>\d|n?pdr)")
OEDEMA_GRADE = re.compile(r"(dme|dmo)(_grade|_level)?_(?P<grade>\d)")


def clinical_names(spec: TaskSpec, task: str) -> dict[str, str]:
    """Return each finding's name. A label that is not known, or would share its name with another, stays as it is."""
    names = CLINICAL_NAMES | ODIR_NAMES if _is_odir(spec, task) else CLINICAL_NAMES
    keys = {finding: re.sub(r"[ -]", "_", finding.casefold()) for finding in spec.findings}
    grades = _grade_names(list(keys.values()))
    found = {finding: grades.get(key) or names.get(key, finding) for finding, key in keys.items()}
    uses = Counter(found.values())
    return {finding: name if uses[name] == 1 else finding for finding, name in found.items()}


def _is_odir(spec: TaskSpec, task: str) -> bool:
    diseases = set(spec.findings) - {"normal"}
    has_odirs_labels = len(diseases) > 1 and diseases <= set(ODIR_FINDINGS)
    return has_odirs_labels or "odir" in task.casefold()


def _grade_names(keys: list[str]) -> dict[str, str]:
    """Return the names of those labels that are grades. A number gets words only on a scale of 0 to 4."""
    retinopathy = {match[0]: match["grade"] for match in map(RETINOPATHY_GRADE.fullmatch, keys) if match}
    is_international = sorted(retinopathy.values()) == list("01234")
    names = {}
    for key, grade in retinopathy.items():
        if not grade.isdecimal():
            names[key] = CLINICAL_NAMES[grade]
        elif is_international or grade == "0":
            names[key] = f"{RETINOPATHY_GRADES[int(grade)]} (grade {grade})"
        else:
            names[key] = f"Diabetic retinopathy, grade {grade}"
    for match in filter(None, map(OEDEMA_GRADE.fullmatch, keys)):
        names[match[0]] = f"Diabetic macular oedema, grade {match['grade']}"
    return names

"""What ODIR's diagnostic keywords say of an eye: its findings, and the extra labels that these leave out."""

import re
from collections.abc import Iterable

from ocuflow.core.spellings import plain
from ocuflow.core.task_spec import ODIR_FINDINGS

KEYWORDS = {
    "normal fundus": "normal",
    "proliferative retinopathy": "diabetes",
    "diabetic retinopathy": "diabetes",
    "glaucoma": "glaucoma",
    "cataract": "cataract",
    "age-related macular": "amd",
    "hypertensive": "hypertension",
    "myopia": "myopia",
    "myopic": "myopia",
}
QUALITY_TERMS = (
    "lens dust",
    "low image quality",
    "optic disk photographically invisible",
    "image offset",
    "anterior segment image",
    "no fundus image",
)
# The full-width comma is the only character beyond ASCII and dashes here, whatever an encoding has made of it.
TERM_SEPARATOR = re.compile(r"[,;?]|[^\x00-\x7f\u2010-\u2014]+")
DASH = re.compile(r"[\u2010-\u2014]")
SUSPECTED = re.compile(r"suspect|suspicious")

NONPROLIFERATIVE_GRADES = {"mild": 1, "moderate": 2, "severe": 3}
PROLIFERATIVE_GRADE = 4
GRADE_CUTS = {"referable_dr": 2, "severe_dr": 3, "proliferative_dr": 4}  # each label's mildest grade
AMD_TYPES = {"dry_amd": "dry", "wet_amd": "wet"}
PATTERNS = {
    "drusen": "drusen",
    "epiretinal_membrane": "epi(retinal|macular) membrane",
    "laser_scars": "laser",
    "myelinated_fibres": "myelinated",
    "vein_occlusion": "vein occlusion",
    "maculopathy": "(?<!myopic )maculopathy",
    "vitreous_degeneration": "vitreous degeneration",
    "media_opacity": "media opacity",
}
SUSPECTED_GLAUCOMA = "suspected_glaucoma"
EXTRA_LABELS = (*GRADE_CUTS, *AMD_TYPES, SUSPECTED_GLAUCOMA, *PATTERNS)


def findings_of(keywords: str) -> list[str]:
    """Return the findings that an eye's diagnostic keywords name. An eye is normal only if it has no other."""
    found: set[str] = set()
    for term in _terms(keywords):
        found |= _findings_of_term(term)
    if len(found) > 1:
        found.discard("normal")
    return [finding for finding in ODIR_FINDINGS if finding in found]


def extra_labels_of(statements: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the extra labels that an eye has, and those that are unknown, from its keywords in each table.

    A label is unknown if it is only suspected, if it needs a grade or type that is not given, or if the tables differ.
    """
    certain = set(EXTRA_LABELS)
    possible: set[str] = set()
    for keywords in statements:
        stated: set[str] = set()
        for term in _terms(keywords):
            certain_in_term, possible_in_term = _extra_labels_of_term(term)
            stated |= certain_in_term
            possible |= possible_in_term
        certain &= stated
    unknown = possible - certain
    return [label for label in EXTRA_LABELS if label in certain], [label for label in EXTRA_LABELS if label in unknown]


def _terms(keywords: str) -> list[str]:
    return [DASH.sub("-", plain(term)) for term in TERM_SEPARATOR.split(plain(keywords))]


def _findings_of_term(term: str) -> set[str]:
    named = {finding for keyword, finding in KEYWORDS.items() if re.search(f"(?<!ab){keyword}", term)}
    has_word = re.search("[a-z]{3}", term)
    is_about_quality = any(quality in term for quality in QUALITY_TERMS)
    if not named and has_word and not is_about_quality:
        return {"other"}
    return named


def _extra_labels_of_term(term: str) -> tuple[set[str], set[str]]:
    """Return the extra labels that a term makes certain, and all that it makes possible."""
    findings = _findings_of_term(term)
    certain = {label for label, pattern in PATTERNS.items() if re.search(pattern, term)}
    possible: set[str] = set()
    if "diabetes" in findings:
        grades = _possible_grades(term)
        certain |= {label for label, cut in GRADE_CUTS.items() if min(grades) >= cut}
        possible |= {label for label, cut in GRADE_CUTS.items() if max(grades) >= cut}
    if "amd" in findings:
        types = {label for label, word in AMD_TYPES.items() if word in term}
        certain |= types
        possible |= types or set(AMD_TYPES)

    possible |= certain
    if SUSPECTED.search(term):
        certain = {SUSPECTED_GLAUCOMA} if "glaucoma" in findings else set()
    return certain, possible | certain


def _possible_grades(term: str) -> list[int]:
    """Return the grades of the international scale that a term for diabetic retinopathy may stand for."""
    is_nonproliferative = re.search("non[ -]?proliferative", term)
    if "proliferative" in term and not is_nonproliferative:
        return [PROLIFERATIVE_GRADE]
    grades = [grade for word, grade in NONPROLIFERATIVE_GRADES.items() if word in term]
    grades = grades or list(NONPROLIFERATIVE_GRADES.values())
    may_be_proliferative = not is_nonproliferative and NONPROLIFERATIVE_GRADES["severe"] in grades
    return [*grades, PROLIFERATIVE_GRADE] if may_be_proliferative else grades

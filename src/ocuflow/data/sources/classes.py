"""What the names of classes say: which is the healthy one, their order, and whether two are one misspelt."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import combinations

from ocuflow.data.sources.names import words

HEALTH = re.compile(
    r"(normal|normale|normals|healthy|control|controls|none|nil|negative|neg|absent|no|wnl|nad|unremarkable|sano|sain)"
    r"( (control|controls|eye|eyes|fundus|retina|macula|oct|scan|scans|image|images))?|within normal limits|正常"
)
NEGATION = re.compile(r"(non|not|no|without) ?(?P<what>.+)")
DISEASE = re.compile(
    r"((apparent|visible|obvious|signs? of|evidence of) )?"
    r"(dr|dme|amd|armd|rop|rdr|(diabetic )?(retinopathy|maculopathy|macular o?edema)|o?edema|glaucoma(tous)?|cataracts?"
    r"|myopia|diseased?|findings?|lesions?|pathology|pathologic(al)?|abnormalit(y|ies)|refer(r?able|ral)?( \w+)?)"
)
# "Non-proliferative" negates a kind of a disease, and not the disease.
QUALIFIER = re.compile(
    r"proliferat|exudat|neovascular|ischa?emic|arteritic|cent(ral|re|er)|clinically|tractional|rhegmatogenous"
    r"|infectious|foveal|perfus|specific|specified|normal|healthy"
)
NOT_GRADED = re.compile(
    r"(un|non ?|not )(grade?able|graded|readable|assessable|assessed|classified|labell?ed|certain|sure|clear|known"
    r"|available|applicable|done)( \w+)?|(poor|bad|low|insufficient) (image )?quality|no (image|data|label|grade|photo)"
    r"|inadequate|indeterminate|missing|pending|rejected"
)
SEVERITY = {"minimal": 1, "trace": 1, "mild": 2, "early": 2, "background": 2, "moderate": 3, "intermediate": 3}
SEVERITY |= {"severe": 4, "advanced": 4, "late": 4}
RETINOPATHY = {"dr", "npdr", "pdr", "diabetic", "retinopathy", "proliferative", "proliferate"}
# Words, numbers, and the signs that set "dr+" apart from "dr-".
TOKEN = re.compile(r"[^\W\d_]+|^-|\d+(?:[-.,/]\d+)*|[+<>\u2264\u2265]|-$")
GRADE_WORDS = {"grade", "grades", "grading", "level", "severity", "stage", "score", "risk", "icdr", "etdrs", "dr"}


def _text(name: str) -> str:
    """Return a class's words, without the number or letter that puts folders in order."""
    return " ".join(words(re.sub(r"^[a-z][.)] ", "", name)))


def healthy_candidates(classes: Sequence[str]) -> tuple[list[str], bool]:
    """Return the classes that may be the healthy one, and whether there is no doubt about it."""
    sure = []
    absences = []  # "no X" for an X that is not known to be a disease
    contrasts = []  # "non-X", which is as often a disease as its absence
    for name in classes:
        text = _text(name)
        negation = NEGATION.fullmatch(text)
        is_zero_among_names = name == "0" and not all(map(str.isdecimal, classes))
        if HEALTH.fullmatch(text) or is_zero_among_names or (negation and DISEASE.fullmatch(negation["what"])):
            sure.append(name)
        elif negation and not QUALIFIER.match(negation["what"]) and not NOT_GRADED.fullmatch(text):
            if text.startswith(("no ", "without ")):
                absences.append(name)
            elif text.startswith(("non", "not ")):
                contrasts.append(name)
    if sure:
        return sure + absences, len(sure + absences) == 1
    if len(classes) == 2 and len(absences) == 1:
        others = [_text(name) for name in classes if name not in absences]
        return absences, _text(absences[0]).partition(" ")[2] in others
    return absences + contrasts, not (absences + contrasts)


def may_be_ungraded(classes: Sequence[str]) -> list[str]:
    """Return the classes whose names say that nobody could tell, or are a spreadsheet's error."""
    return [name for name in classes if NOT_GRADED.fullmatch(_text(name)) or re.fullmatch(r"#[a-z/0]+[!?]", name)]


def is_grade_name(name: str) -> bool:
    """Return whether a column of this name holds grades."""
    return not GRADE_WORDS.isdisjoint(words(name))


def numbered(classes: Sequence[str]) -> tuple[str, dict[str, int]] | None:
    """Return the shared prefix and each class's number, if the classes are like `0, 1, 2` or `R0, R1, R2`."""
    matches = [re.fullmatch(r"(\D*?)[ _]?(\d+)", name) for name in classes]
    prefixes = {match[1] if match else None for match in matches}
    if len(prefixes) != 1 or None in prefixes:
        return None
    return prefixes.pop() or "", {match[0]: int(match[2]) for match in matches if match}


def severity_order(classes: Sequence[str], healthy: str | None) -> list[str] | None:
    """Return the classes mildest first, if their names are degrees of one disease."""
    diseased = [name for name in classes if name != healthy]
    ranks = {name: _rank(name) for name in diseased}
    topics = {_topic(name) for name in diseased} - {""}
    if len(classes) < 3 or len(topics) > 1 or (0, 0) in ranks.values() or len(set(ranks.values())) < len(diseased):
        return None
    if (0, 0.5) in ranks.values() and sum(stage == 0 for stage, _ in ranks.values()) > 1:  # NPDR beside mild NPDR
        return None
    return [name for name in classes if name == healthy] + sorted(diseased, key=ranks.__getitem__)


def likely_order(classes: Sequence[str], healthy: str | None) -> list[str]:
    """Return the classes in an order to suggest, with those that say nothing of severity last."""
    return sorted(classes, key=lambda name: (name != healthy, _rank(name) == (0, 0), _rank(name)))


def has_bare_degrees(classes: Sequence[str]) -> bool:
    """Return whether several classes are only a degree, such as `mild`."""
    return sum(_text(name) in SEVERITY for name in classes) > 1


def _severity_words(name: str) -> list[str]:
    text = re.sub(r"\b(non ?|pre ?)proliferat\w+", "npdr", _text(name))
    return text.split()


def _rank(name: str) -> tuple[int, float]:
    """Return whether a class is proliferative, then its degree."""
    found = _severity_words(name)
    is_proliferative = not {"pdr", "proliferative", "proliferate"}.isdisjoint(found)
    degrees = [SEVERITY[word] for word in found if word in SEVERITY]
    degree = sum(degrees) / len(degrees) if degrees else 0.0
    if "very" in found:
        degree += 0.25 if degree > SEVERITY["moderate"] else -0.25
    return int(is_proliferative), degree or (0.5 if "npdr" in found else 0.0)


def _topic(name: str) -> str:
    """Return what a class is a degree of."""
    found = [word for word in _severity_words(name) if word not in (*SEVERITY, "very", "to")]
    return " ".join(sorted({"dr" if word in RETINOPATHY else word for word in found}))


def near_duplicates(classes: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs of classes that differ only in punctuation, or by a typo in one long word."""
    return [(one, other) for one, other in combinations(classes, 2) if _is_respelling(one, other)]


def _is_respelling(one: str, other: str) -> bool:
    ones = TOKEN.findall(one)
    others = TOKEN.findall(other)
    if "".join(ones) == "".join(others):
        return True
    if len(ones) != len(others):
        return False
    differing = [sorted(pair, key=len) for pair in zip(ones, others, strict=True) if pair[0] != pair[1]]
    if len(differing) != 1:
        return False
    short, long = differing[0]
    if not short.isalpha() or len(short) < 5 or len(long) > len(short) + 1 or long == f"a{short}":  # as in atypical
        return False
    shared = sum(block.size for block in SequenceMatcher(None, short, long).get_matching_blocks())
    return shared >= len(long) - 1

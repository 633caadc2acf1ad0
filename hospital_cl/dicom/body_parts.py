"""Whether the headers say that a series shows some other part of the body."""

import re
import unicodedata

from hospital_cl.dicom.values import Values, code, text

BODY_PARTS = ("head", "neck", "chest", "abdomen", "pelvis")  # From head to feet.
ELSEWHERE = "elsewhere"

# DICOM's terms for BodyPartExamined, and wording in English, German, French, Spanish, Portuguese and Italian.
# Long stems match inside a word too, as in CHESTABDPELVIS, though not in the German DARSTELLUNG.
WORDING = {
    "head": r"HEAD|BRAIN|SKULL|CRANI[AOEU]|CEREBR|SCHA?E?DEL|\b(KOPF|TETE|CRANEO?|CCT|ORBITS?|SINUS(ES)?|FACE|IAC)\b",
    "neck": r"NECK|CAROTID|LARYNX|\b(HALS|HWS|COU|CUELLO|PESCOCO|COLLO|NCAP)\b|\b(C|CERVICAL) ?SPINE",
    "chest": r"CHEST|THORA[XCK]|TORA[XC]|(?<!STEL)(?<!STRAH)(?<!HAND)LUNG|PULM|POUMON|POLMON|MEDIASTIN"
    r"|HEART|CARDIAC|CORONARY|\b(THOR|THX|CH|CTPA|HRCT|N?CAP|TAP)\b",
    "abdomen": r"ABD|ADDOM|LIVER\b|KIDNEY|PANCREA|RENAL|\b(N?CAP|TAP)\b",
    "pelvis": r"PELV|BECKEN|BASSIN|BACINO|BLADDER|PROSTAT|\b(PEL|HIPS?|N?CAP|TAP)\b",
    ELSEWHERE: r"EXTREMIT|SHOULDER|\b(KNEE|ANKLE|FOOT|LEG|THIGH|FEMUR|ARM|ELBOW|WRIST|HAND)\b"
    r"|\b((T|L|TL|LS|S)?SPINE|LUMBAR)\b",
}
WHOLE_BODY = re.compile(r"(WHOLE|ENTIRE|TOTAL|FULL) ?BODY|GANZKO|TRUNK|TORSO|POLYTRAUMA|\bTO (MID )?THIGHS?\b")
# Phrases that hold a body part's word and do not mean it.
MISLEADING = re.compile(
    r"(HEAD|FOOT) ?FIRST|FACE (UP|DOWN)|(OVER|ABOVE) ?HEAD|ARM (UP|DOWN|RAISED)|(ARM|HAND|FOOT) (INJ|IV\b)"
    r"|CRANIO ?CAUD|CAUDO ?CRANIAL|(ABD\w*|LIVER) (WINDOW|KERNEL|FILTER)|LUNG BASE"
    r"|(FEMORAL|HUMERAL|RADIAL) (HEAD|NECK)|THORAC\w+(?= SPINE)"
)

# SNOMED CT codes, and the older SNOMED RT ones, of AnatomicRegionSequence.
CODES = {
    "HEAD": ("69536005", "T-D1100", "12738006", "T-A0100", "89546000", "T-11100"),
    "HEAD NECK": ("774007", "T-D1000"),
    "NECK": ("45048000", "T-D1600", "122494005", "T-11501"),
    "NECK CHEST": ("417437006", "R-FAB52"),
    "NECK CHEST ABDOMEN": ("416152001", "R-FAB53"),
    "NECK CHEST ABDOMEN PELVIS": ("416319003", "R-FAB54"),
    "CHEST": ("816094009", "51185008", "T-D3000", "43799004", "T-D3200", "39607008", "T-28000", "80891009", "T-32000"),
    "CHEST ABDOMEN": ("416550000", "R-FAB55"),
    "CHEST ABDOMEN PELVIS": ("416775004", "R-FAB56"),
    "ABDOMEN": ("818981001", "113345001", "T-D4000", "10200004", "T-62000"),
    "ABDOMEN PELVIS": ("818982008",),
    "PELVIS": ("816092008", "12921003", "T-D6000"),
    "WHOLE BODY": ("38266002", "T-D0010"),
}
_MEANINGS = {value: meaning for meaning, codes in CODES.items() for value in codes}


def shows_other_part(values: Values, wanted: str) -> bool:
    """True only if the headers name some other body part. What is said of the series outweighs the study."""
    region = " ".join(_MEANINGS.get(part, part) for part in code(values, "AnatomicRegionSequence").split("\\"))
    coded = _parts_in(f"{code(values, 'BodyPartExamined')} {region}")
    series, protocol, study = (
        _parts_in(text(values, keyword)) for keyword in ("SeriesDescription", "ProtocolName", "StudyDescription")
    )
    exam = protocol | study
    if series and wanted not in series:
        # One code often stands on every series of a combined exam.
        return wanted not in coded or bool(series & exam)
    if wanted in coded:
        return False
    # A series of the wanted part that was scanned under its neighbour's protocol.
    if series and (wanted in exam or not exam) and any(_joined(wanted, part, {wanted, part}) for part in coded):
        return False
    named = coded or series or exam
    # Scanners code a combined scan by just one of its parts, and leave the others to the description.
    combined = any(_joined(wanted, part, described) for part in named for described in (series, protocol, study))
    return bool(named) and wanted not in named and not combined


def _parts_in(wording: str) -> set[str]:
    plain = unicodedata.normalize("NFKD", wording).encode("ascii", "ignore").decode().upper()
    words = MISLEADING.sub(" ", re.sub("[^A-Z]+", " ", plain))
    if WHOLE_BODY.search(words):
        return set(BODY_PARTS)
    return {part for part, pattern in WORDING.items() if re.search(pattern, words)}


def _joined(wanted: str, part: str, described: set[str]) -> bool:
    """Whether a description names both parts and all between them, as one scan can cover."""
    if part == ELSEWHERE:
        return False
    first, last = sorted((BODY_PARTS.index(wanted), BODY_PARTS.index(part)))
    return described.issuperset(BODY_PARTS[first : last + 1])

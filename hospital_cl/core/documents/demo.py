"""What the demo shows."""

from pydantic import Field

from hospital_cl.core.documents.base import Document, Record
from hospital_cl.core.documents.results import Verdict


class DemoOutcome(Record):
    name: str
    version: int
    balanced_accuracy: dict[str, float | None] = Field(description="Per slice, on each site's test patients.")
    gate: Verdict | None


class DemoDocument(Document):
    workspace: str
    html: str
    model: str
    flagged: int
    outcomes: list[DemoOutcome]
    predicted_series: int
    predicted_right: int

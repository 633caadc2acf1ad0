"""The model card: one page for people, and the same as JSON with its schema."""

import json
import re

from hospital_cl.core.documents.serving import CARD_DATA_FILE, ModelCard, ModelMetadata, Tensor
from hospital_cl.reports.pages import render

CARD_FILE = "model_card.md"
INTENDED_USE = (
    "Gives one class for an axial CT series like those of the sites that it learned, for research and for checks of "
    "quality. It is not a medical device, and has not been tested at other sites."
)


def tensors(metadata: ModelMetadata) -> tuple[list[Tensor], list[Tensor]]:
    slices = "Axial slices in HU, of any size: anterior at the top, the patient's right on the left, none under -1024."
    classes = len(metadata.classes)
    return [Tensor(name="hu", type=metadata.input_type, shape=["batch", "rows", "columns"], holds=slices)], [
        Tensor(name="probabilities", type="float32", shape=["batch", classes], holds="For each slice and class."),
        Tensor(name="unfamiliarity", type="float32", shape=["batch", 1], holds="Mostly under 1 at learned sites."),
    ]


def card_files(card: ModelCard) -> dict[str, bytes]:
    return {
        CARD_FILE: render(CARD_FILE, card=card, text=_as_text),
        CARD_DATA_FILE: card.model_dump_json(indent=2).encode(),
        "model_card.schema.json": json.dumps(ModelCard.model_json_schema(mode="serialization"), indent=2).encode(),
    }


def _as_text(name: str) -> str:
    """So that Markdown makes no link, picture or table cell of it. The template escapes HTML."""
    return re.sub(r"[\\`*_\[\]|~$:]", r"\\\g<0>", name)

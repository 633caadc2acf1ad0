"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

Workspace = Annotated[Path | None, Option(metavar="DIR", help="The workspace; else $HOSPITAL_CL_WORKSPACE.")]
Version = Annotated[int | None, Argument(help="A version's number; else the current version.")]
Site = Annotated[str, Option(metavar="NAME", help="The site's name.")]
Identified = Annotated[bool, Option("--identified", help="Add the hospital's IDs and the study date.")]

Epochs = Annotated[
    int | None, Option(min=1, metavar="N", help="Draw N times as many slices as are new, replay included.")
]
BufferSize = Annotated[int | None, Option(min=1, metavar="SLICES", help="The buffer's capacity.")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="Seed of all that is random.")]
Device = Annotated[str | None, Option(metavar="auto|cpu|cuda", help="auto takes a GPU when there is one.")]
Gpus = Annotated[int | None, Option(min=1, metavar="N", help="Share the work among N GPUs of this machine.")]
Strategy = Annotated[str | None, Option(metavar="NAME", help="anchored, stable-drift, naive and more.")]
Preset = Annotated[Literal["paper"] | None, Option(help="Use the Stable-Drift paper's settings.")]
Backbone = Annotated[str | None, Option(metavar="NAME", help="A timm model; else resnet50.a1_in1k.")]
Weights = Annotated[Path | None, Option(metavar="FILE", help="Its pretrained weights, as safetensors.")]
ImageSize = Annotated[int | None, Option(metavar="PIXELS", help="At most the store's size.")]
Split = Annotated[Literal["test", "val"], Option(help="The patients to judge on; use val to choose settings.")]
Report = Annotated[Path | None, Option(metavar="DIR", help="For the report; else in the workspace.")]

Labels = Annotated[Path | None, Option(metavar="FILE", help="A CSV or xlsx file of labels.")]
NewSite = Annotated[bool, Option("--new-site", help="Accept a name that looks like a mistyped site.")]
AllStudies = Annotated[bool, Option("--all-studies", help="A row keyed by patient labels all their stored studies.")]


def _column(content: str) -> Any:
    return Option(metavar="HEADER", help=f"The labels file's column of {content}.")


PatientColumn = Annotated[str | None, _column("patient IDs")]
AccessionColumn = Annotated[str | None, _column("accession numbers")]
StudyUidColumn = Annotated[str | None, _column("study UIDs")]
DateColumn = Annotated[str | None, _column("study dates")]
IssuerColumn = Annotated[str | None, _column("patient ID issuers")]
LabelColumn = Annotated[str | None, _column("labels")]
SplitColumn = Annotated[str | None, _column("splits")]

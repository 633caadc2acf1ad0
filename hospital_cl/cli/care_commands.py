"""The commands that look after a workspace and its machine."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import hospital_cl
from hospital_cl.cli import flags
from hospital_cl.cli.running import command

Yes = Annotated[bool, Option("--yes", help="Do not ask first.")]


def _ask() -> bool:
    print("Type yes to go ahead: ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@command("doctor")
def doctor(device: flags.Device = None, workspace: flags.Workspace = None) -> Any:
    """Check the GPU, libraries, weights, disk and permissions."""
    return hospital_cl.doctor(**locals())


@command("nightly inbox/south --site south --labels south.csv")
def nightly(
    site: flags.Site,
    paths: Annotated[list[Path], Argument(metavar="[PATH]...", help="Folders, files and zips.", default_factory=list)],
    labels: flags.Labels = None,
    new_site: flags.NewSite = False,
    all_studies: flags.AllStudies = False,
    patient_column: flags.PatientColumn = None,
    accession_column: flags.AccessionColumn = None,
    study_uid_column: flags.StudyUidColumn = None,
    date_column: flags.DateColumn = None,
    issuer_column: flags.IssuerColumn = None,
    label_column: flags.LabelColumn = None,
    split_column: flags.SplitColumn = None,
    device: flags.Device = None,
    workspace: flags.Workspace = None,
) -> Any:
    """Ingest, label, and run drift if its inputs changed.

    For a timer: only a problem that is new gives exit status 3.
    """
    return hospital_cl.nightly(**locals())


@command("verify")
def verify(
    head: Annotated[str | None, Option(metavar="HASH", help="A head of the audit log that backup printed.")] = None,
    workspace: flags.Workspace = None,
) -> Any:
    """Check every stored slice, version and audit entry."""
    return hospital_cl.verify(**locals())


@command("backup --out /mnt/backups")
def backup(
    out: Annotated[Path, Option(metavar="PATH", help="A new file, or a folder to get one with today's date.")],
    workspace: flags.Workspace = None,
) -> Any:
    """Copy the workspace, identities too, into one file."""
    return hospital_cl.backup(**locals())


@command("restore backup.tar --workspace ws")
def restore(file: Annotated[Path, Argument(help="What backup wrote.")], workspace: flags.Workspace = None) -> Any:
    """Make a workspace from a backup, in a new or empty folder."""
    return hospital_cl.restore(**locals())


@command("audit")
def audit(workspace: flags.Workspace = None) -> Any:
    """Show who did what and when, and each version's lineage."""
    return hospital_cl.audit(**locals())


@command("erase --site north --patient 0012345")
def erase(
    site: flags.Site,
    patient: Annotated[str, Option(metavar="ID", help="A patient ID or a pseudonym.")],
    yes: Yes = False,
    workspace: flags.Workspace = None,
) -> Any:
    """Delete one patient for good."""
    return hospital_cl.erase(site=site, patient=patient, yes=yes or _ask, workspace=workspace)


@command("retire --site north")
def retire(site: flags.Site, yes: Yes = False, workspace: flags.Workspace = None) -> Any:
    """Delete a site's images, but for what protects it."""
    return hospital_cl.retire(site=site, yes=yes or _ask, workspace=workspace)

"""What may not be read is named, and never taken for absent."""

import os
import subprocess

import pytest

from hospital_cl.workspace.spool import open_spool
from tests.commands.conftest import PROGRAM
from tests.commands.test_erase import PATIENT

AS_ANY_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"] * (os.geteuid() == 0)
ERASE, BACKUP = ["erase", "--site", "north", "--patient", PATIENT, "--yes"], ["backup", "--out", "backup.tar"]


def assert_refused(hospital, words, closed, mode=0):
    folder = hospital.workspace / closed
    command = [*PROGRAM, *words] if "--model" in words else hospital.command(*words)
    folder.chmod(mode if words in (ERASE, BACKUP) else 0o400)  # Typer itself refuses an argument that is wholly closed.
    result = subprocess.run([*AS_ANY_USER, *command], cwd=hospital.folder, capture_output=True, text=True)
    folder.chmod(0o700)
    assert result.returncode == 1, result.stdout
    assert "Permission denied" in result.stderr
    assert str(folder.relative_to(hospital.folder)) in result.stderr


@pytest.mark.parametrize(
    ("words", "closed"),
    [
        (ERASE, "spool"),
        (ERASE, "reports/old"),
        (ERASE, "reports"),
        (BACKUP, "spool"),
        (BACKUP, "reports/old"),
        (["status"], "."),
        (["predict", "workspace", "--model", "workspace/reports/old"], "reports/old"),
    ],
)
def test_a_closed_folder_stops_the_command(ingested, words, closed):
    with open_spool(ingested.workspace, "receive") as spool:
        spool.add_site("north")
    (ingested.workspace / "reports/old").mkdir(parents=True)
    before = ingested.contents()
    assert_refused(ingested, words, closed)
    assert ingested.contents() == before
    assert not (ingested.folder / "backup.tar").exists()


def test_erase_stops_at_reports_that_it_can_list_but_not_enter(ingested):
    (ingested.workspace / "reports/old").mkdir(parents=True)
    assert_refused(ingested, ERASE, "reports", mode=0o400)


def test_erase_is_not_done_while_it_cannot_reach_the_pixels(ingested):
    arrays = ingested.workspace / "slices/0"
    before = set(arrays.iterdir())
    assert_refused(ingested, ERASE, "slices/0")
    ingested.run(*ERASE, status=[0])
    assert len(before - set(arrays.iterdir())) == 1

import errno
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pydicom
import pytest
from pynetdicom import AE, _config

import hospital_cl
from hospital_cl.dicom.decoders import SYNTAXES
from hospital_cl.workspace import spool
from hospital_cl.workspace.spool import Spool, note_dropped
from tests.dicom import writer
from tests.ingest.conftest import SIZE, cut_short, files, volume
from tests.pacs.conftest import free_port, is_open, program, receiving, storescu, wait_for

ALLOW = "--allow", "CT01=north", "--allow", "ORTHANC=west"


@pytest.fixture
def port(hospital):
    hospital.settings("quiet_seconds = 0.3")
    return free_port()


def spooled(hospital):
    return list(hospital.workspace.glob("spool/**/*.dcm"))


def send_as_they_are(port, paths, monkeypatch):
    """Each file's own bytes, also where no toolkit could parse or transcode them. Returns the statuses."""
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)
    entity = AE("CT01")
    for syntax in {pydicom.filereader.read_file_meta_info(path).TransferSyntaxUID for path in paths}:
        entity.add_requested_context(pydicom.uid.CTImageStorage, syntax)
    association = entity.associate("127.0.0.1", port)
    statuses = [association.send_c_store(path).Status for path in paths]
    association.release()
    return statuses


def test_orthanc_and_four_senders_at_once_are_stored_as_from_disk(hospital, orthanc, port):
    orthanc.upload(hospital.scan("archived"))
    shares = [
        files(hospital.scan(f"patient{n}", slices=20)) + files(hospital.scan("shared", slices=8))[n::2]
        for n in range(4)
    ]
    with receiving(hospital.workspace, orthanc.our_port, *ALLOW) as receiver:
        with ThreadPoolExecutor(4) as pool:
            assert [sent.returncode for sent in pool.map(lambda own: storescu(orthanc.our_port, *own), shares)] == [
                0
            ] * 4
        orthanc.call("POST", "/modalities/us/store", json=orthanc.call("GET", "/studies").json())
        wait_for(lambda: not spooled(hospital))
    assert hospital.holds(volume("archived"), volume("shared", 8), *(volume(f"patient{n}", 20) for n in range(4)))
    assert (receiver.returncode, receiver.document["images"], receiver.document["stored_slices"]) == (0, 100, 94)
    assert hospital.by_id("slice_count", "west") == {"archived": 6}
    assert "patient0" not in receiver.log
    assert {e.details.get("via") for e in hospital_cl.audit(workspace=hospital.workspace).entries[1:]} == {"receive"}


def test_it_listens_on_loopback_answers_an_echo_and_refuses_strangers(hospital, port):
    with receiving(hospital.workspace, port, *ALLOW) as receiver:
        echo = [program("echoscu"), "127.0.0.1", str(port), "-aet"]
        assert [subprocess.run([*echo, title], capture_output=True).returncode for title in ("CT01", "CT02")] == [0, 1]
        assert storescu(port, *files(hospital.scan("a")), title="CT02").returncode == 1
        with socket.socket() as other_address:
            assert other_address.connect_ex(("127.0.0.2", port)) == errno.ECONNREFUSED
        assert "has been running receive" in hospital.run("receive", "--port", free_port(), *ALLOW).stderr
    assert ("Refused 'CT02'" in receiver.log, spooled(hospital), hospital.studies()) == (True, [], [])
    assert "Nobody may send" in hospital.run("receive").stderr


def test_every_syntax_that_ingest_reads_is_accepted_and_none_with_loss_is_preferred(hospital, port, monkeypatch):
    expected = [writer.volume(2, SIZE, SIZE, seed) for seed in range(len(writer.LOSSLESS))]
    for number, (hu, syntax) in enumerate(zip(expected, writer.LOSSLESS, strict=True)):
        writer.write_series(hospital.export / str(number), hu, syntax, PatientID=f"p{number}")
    entity = AE("CT01")
    for syntaxes in [*([syntax] for syntax in SYNTAXES), [pydicom.uid.JPEG2000, pydicom.uid.JPEGLSLossless]]:
        entity.add_requested_context(pydicom.uid.CTImageStorage, syntaxes)
    with receiving(hospital.workspace, port, *ALLOW):
        association = entity.associate("127.0.0.1", port)
        assert [context.transfer_syntax[0] for context in association.accepted_contexts] == [
            *SYNTAXES,
            pydicom.uid.JPEGLSLossless,
        ]
        association.release()
        assert set(send_as_they_are(port, sorted(hospital.export.glob("*/*")), monkeypatch)) == {0}
    assert hospital.holds(*(hu.astype("int16") for hu in expected))


def test_a_receiver_that_is_killed_after_it_acknowledged_loses_nothing(hospital, port):
    hospital.settings("quiet_seconds = 600")
    with receiving(hospital.workspace, port, *ALLOW) as receiver:
        assert storescu(port, *files(hospital.scan("a"))).returncode == 0
        receiver.kill()
    assert (hospital.studies(), {file.stat().st_mode & 0o077 for file in spooled(hospital)}) == ([], {0})
    hospital_cl.backup(out=hospital.root / "backup.tar", workspace=hospital.workspace)
    shutil.rmtree(hospital.workspace)
    hospital_cl.restore(hospital.root / "backup.tar", workspace=hospital.workspace)
    with receiving(hospital.workspace, port, "--allow", "OTHER=elsewhere"):
        pass
    assert (hospital.holds(volume("a")), hospital.by_id("slice_count"), spooled(hospital)) == (True, {"a": 6}, [])


def cutting_relay(port, after_bytes):
    """A port that leads to `port`, for one connection, which it drops in mid-image."""
    listener = socket.create_server(("127.0.0.1", 0))

    def copy(source, target, limit):
        while limit > 0 and (data := source.recv(min(limit, 512))):
            target.sendall(data)
            limit -= len(data)

    def relay():
        with listener, listener.accept()[0] as sender, socket.create_connection(("127.0.0.1", port)) as receiver:
            (answers := threading.Thread(target=copy, args=(receiver, sender, 2**30))).start()
            copy(sender, receiver, after_bytes)
            receiver.shutdown(socket.SHUT_RDWR)
            answers.join()

    threading.Thread(target=relay, daemon=True).start()
    return listener.getsockname()[1]


def test_a_dropped_connection_and_late_slices_end_in_one_whole_series(hospital, port):
    scan = files(hospital.scan("a", slices=12))
    with receiving(hospital.workspace, port, *ALLOW):
        assert storescu(cutting_relay(port, 12_000), *scan, options=["--required"]).returncode != 0
        wait_for(hospital.studies)
        acknowledged = hospital.studies()[0].slice_count
        assert 0 < acknowledged < 12
        assert storescu(port, *scan[acknowledged:]).returncode == 0
    assert hospital.holds(volume("a", 12))


def test_the_start_of_a_better_series_is_held_until_its_rest_comes(hospital, port):
    thick = files(hospital.scan("thick", "a", slices=8, SliceThickness=10))
    thin = files(hospital.scan("thin", "a", slices=8, SliceThickness=2.5, SeriesInstanceUID="1.2.3"))
    text = files(hospital.scan("text", "a", BurnedInAnnotation="YES", SeriesInstanceUID="1.2.4"))
    with receiving(hospital.workspace, port, *ALLOW):
        storescu(port, *thick, *thin[:2], *text)
        wait_for(lambda: len(spooled(hospital)) == 2)
        assert hospital.holds(volume("thick", 8))
        storescu(port, *thin[2:])
    assert (hospital.holds(volume("thin", 8)), spooled(hospital)) == (True, [])


def test_what_is_held_goes_in_time_and_what_failed_stays(hospital, port, monkeypatch):
    hospital.settings("quiet_seconds = 0.3\nhold_minutes = 0.02")
    scan, other = files(hospital.scan("a")), files(hospital.scan("b", "a", slices=2, SeriesInstanceUID="1.2.3"))
    cut_short(scan[2])
    with receiving(hospital.workspace, port, *ALLOW) as receiver:
        assert set(send_as_they_are(port, scan + other, monkeypatch)) == {0}
        wait_for(lambda: len(spooled(hospital)) == 1)
    assert (receiver.returncode, receiver.document["kept_images"], hospital.studies()[0].slice_count) == (3, 1, 5)
    assert str(spooled(hospital)[0].parent) in receiver.log


def test_a_series_whose_start_was_dropped_is_taken_only_whole_and_then_takes_late_slices(hospital, port):
    hospital.settings("quiet_seconds = 0.3\nhold_minutes = 0.001")
    thick = files(hospital.scan("thick", "a", slices=8, SliceThickness=10))
    thin = files(hospital.scan("thin", "a", slices=10, SliceThickness=2.5, SeriesInstanceUID="1.2.3"))
    with receiving(hospital.workspace, port, *ALLOW):
        storescu(port, *thick, *thin[:2])
        wait_for(lambda: not spooled(hospital))
    with receiving(hospital.workspace, port, *ALLOW) as receiver:
        storescu(port, *thin[2:9])
    assert ("whole series" in receiver.log, hospital.holds(volume("thick", 8))) == (True, True)
    with receiving(hospital.workspace, port, *ALLOW):
        storescu(port, *thin[:9])
        wait_for(lambda: not spooled(hospital))
        storescu(port, thin[9])
    assert (hospital.holds(volume("thin", 10)), spooled(hospital)) == (True, [])


def test_erase_leaves_no_note_of_a_dropped_series(hospital, port):
    hospital.settings("quiet_seconds = 0.3\nhold_minutes = 0.001")
    with receiving(hospital.workspace, port, *ALLOW):
        for name in "ab":
            hospital.scan(name)
            hospital.scan(f"{name}2", name, slices=2, SeriesInstanceUID=f"1.2.{ord(name)}")
        storescu(port, *hospital.export.rglob("*.dcm"))
        wait_for(lambda: not spooled(hospital))
    assert len(list(hospital.workspace.rglob("*.dropped"))) == 2
    hospital_cl.erase(site="north", patient="a", yes=True, workspace=hospital.workspace)
    assert len(list(hospital.workspace.rglob("*.dropped"))) == 1


def test_erase_leaves_no_note_of_a_study_that_is_only_spooled(hospital):
    spool = Spool(hospital.workspace / "spool" / "receive")
    spool.add_site("north")
    study = spool.study_folder("north", "1.2")
    for file in files(hospital.scan("a")):
        spool.add(study, file.read_bytes())
    note_dropped(study, "1.2.3", ["image.dcm"])
    hospital_cl.erase(site="north", patient="a", yes=True, workspace=hospital.workspace)
    assert [path.name for path in study.parent.iterdir()] == ["site.txt"]


def test_a_full_disk_refuses_the_image_and_an_update_holds_nothing_up(hospital, port, monkeypatch):
    from hospital_cl.workspace.folder import open_workspace

    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    scan, done = files(hospital.scan("a")), threading.Event()
    with ThreadPoolExecutor(1) as pool, open_workspace(hospital.workspace) as opened, opened.training_lock("update"):
        receiver = pool.submit(
            hospital_cl.receive, port=port, allow=["CT01=north"], workspace=hospital.workspace, until=done.is_set
        )
        try:
            wait_for(lambda: is_open(port))
            with monkeypatch.context() as patch:
                patch.setattr(spool, "write_file", full)
                assert "OutOfResources" in storescu(port, *scan, options=["--verbose"]).stderr
            assert storescu(port, *scan).returncode == 0
            wait_for(lambda: hospital.holds(volume("a")))
        finally:
            done.set()
    assert (receiver.result().images, receiver.result().refused_images) == (6, 1)


def certificate(folder, name):
    key, pem = folder / f"{name}.key", folder / f"{name}.pem"
    options = ["-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [program("openssl"), "req", *options, "-subj", f"/CN={name}", "-keyout", key, "-out", pem],
        check=True,
        capture_output=True,
    )
    return key, pem


def test_with_tls_only_a_trusted_sender_gets_in(hospital, port):
    (_, ours), trusted, stranger = (certificate(hospital.workspace, name) for name in ("own", "scanner", "stranger"))
    hospital.settings(
        'receive_tls = true\ntls_certificate = "own.pem"\ntls_key = "own.key"\ntls_sender_authority = "scanner.pem"'
    )
    scan = files(hospital.scan("a"))
    with receiving(hospital.workspace, port, *ALLOW), socket.create_connection(("127.0.0.1", port)):  # A silent one.
        attempts = [], ["+tls", *stranger, "+cf", ours], ["+tls", *trusted, "+cf", ours]
        assert [storescu(port, *scan, options=[*options, "-ta", "10"]).returncode for options in attempts] == [1, 1, 0]
    assert hospital.holds(volume("a"))


def test_the_rest_of_a_series_whose_start_has_gone_waits_for_the_whole(hospital, port):
    hospital.settings("quiet_seconds = 0.3\nhold_minutes = 0")
    thick = files(hospital.scan("thick", "a", slices=12, SliceThickness=10))
    thin = files(hospital.scan("thin", "a", slices=12, SliceThickness=2.5, SeriesInstanceUID="1.2.3"))
    for sent, status, stored in ((thick + thin[:1], 0, "thick"), (thin[1:], 3, "thick"), (thin, 0, "thin")):
        with receiving(hospital.workspace, port, *ALLOW) as receiver:
            storescu(port, *sent)
        assert (receiver.returncode, hospital.holds(volume(stored, 12))) == (status, True)

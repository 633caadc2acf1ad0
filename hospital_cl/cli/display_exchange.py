"""What went to and came from other hospitals and a PACS, as a person reads it at the terminal."""

from collections import Counter
from typing import get_args

from hospital_cl.cli.display_data import list_outcomes, listed
from hospital_cl.cli.display_models import result_table
from hospital_cl.cli.output import say, show, table
from hospital_cl.core.container import for_the_host
from hospital_cl.core.documents import bundles, data, network
from hospital_cl.core.text import counted


@show.register
def _key(document: bundles.BundleKeyDocument) -> None:
    say(document.recipient)


@show.register
def _create(document: bundles.BundleCreateDocument) -> None:
    say(f"Wrote version {document.version} (sites: {listed(document.sites)}) to {for_the_host(document.file)}")
    if document.slices:
        say(f"It holds {counted(document.slices, 'slice')} of {counted(document.patients, 'patient')}, encrypted.")
    else:
        say("It holds no images and no patients' rows, so its recipient cannot check or replay these sites.")
    say(f"Tell the recipient, by another way than the file, to import it with: --sha256 {document.sha256}")


@show.register
def _import(document: bundles.BundleImportDocument) -> None:
    state = "the current version" if document.current else "a candidate, for promote"
    say(f"Version {document.version} has the classes {listed(document.classes)}, and is {state}.")
    result_table(document.results)
    say(f"Its buffer has {counted(document.buffer.slices, 'slice')}.")
    if document.unchecked_sites:
        say(f"No test patient of {listed(document.unchecked_sites)} is here, so no update can be checked there.")


@show.register
def _receive(document: network.ReceiveDocument) -> None:
    stored = f"{document.stored_series:,} series ({counted(document.stored_slices, 'slice')})"
    say(f"Received {counted(document.images, 'image')}, and stored {stored}.")


@show.register
def _pull(document: network.PullDocument) -> None:
    list_outcomes(document.series)
    count = Counter(outcome.status for outcome in document.series)
    say(f"Fetched {document.fetched_series:,} series of {counted(document.studies, 'study', 'studies')}.")
    say(f"Series: {', '.join(f'{count[status]:,} {status}' for status in get_args(data.SeriesStatus))}.")
    table(["Row", "Not fetched"], ([problem.row, problem.reason] for problem in document.not_found))
    if document.labels:
        show(document.labels)
    if document.run:
        say(f"This is run {document.run}. To take it back: hospital-cl ingest --undo {document.run}")


@show.register
def _send(document: network.SendDocument) -> None:
    table(
        ["Patient", "Study", "Slices", "Status", ""],
        ([c.patient, c.study, c.slices, c.status, c.reason or ""] for c in document.cases),
    )
    if not document.cases:
        say("The drift report has flagged no case, so there is nothing to send.")
    elif document.dry_run:
        say(f"This was a dry run: nothing went to {document.peer}. Each selection would say: {document.note}")
    else:
        say(f"Sent {counted(sum(case.status == 'sent' for case in document.cases), 'selection')} to {document.peer}.")

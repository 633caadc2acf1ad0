"""The tables of format 1. Changing them after a release takes a new format number and a tested migration."""

FORMAT = 1

# AUTOINCREMENT keeps the ID of a deleted row from ever meaning something else.
CATALOGUE = f"""
PRAGMA user_version = {FORMAT};

-- `id` tells its sites from those of other hospitals.
CREATE TABLE workspace (store_size INTEGER NOT NULL, id TEXT NOT NULL DEFAULT (lower(hex(randomblob(3)))));

-- The audit log. `details` is JSON and names no patient.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    command TEXT NOT NULL,
    at TEXT NOT NULL,
    actor TEXT NOT NULL,
    details TEXT NOT NULL,
    hash TEXT NOT NULL
);

CREATE TABLE patients (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    site TEXT NOT NULL,
    pseudonym TEXT NOT NULL UNIQUE,
    split TEXT CHECK (split IN ('train', 'val', 'test'))
);
CREATE INDEX patients_by_site ON patients (site);

-- `key` here and in series is a keyed hash. `series` is the one reconstruction in use.
CREATE TABLE studies (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    patient INTEGER NOT NULL REFERENCES patients,
    key TEXT NOT NULL,
    series INTEGER REFERENCES series ON DELETE SET NULL,
    UNIQUE (patient, key)
);
CREATE INDEX studies_by_series ON studies (series);

-- `technique` is the allow-list of headers, and `unreadable_positions` a list of millimetres, both as JSON.
CREATE TABLE series (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    study INTEGER NOT NULL REFERENCES studies,
    key TEXT NOT NULL,
    technique TEXT NOT NULL,
    unreadable_positions TEXT NOT NULL DEFAULT '[]',
    slice_count INTEGER NOT NULL DEFAULT 0,
    missing_slices INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX series_by_study ON series (study);

-- One file of the slice store, never changed once written: what one ingest brought of one series.
CREATE TABLE arrays (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL REFERENCES runs
);

-- `pixel_hash` is of the stored pixels: it finds repeats, and is their checksum.
-- A slice without an array is known, but its pixels are gone.
CREATE TABLE slices (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    series INTEGER NOT NULL REFERENCES series,
    position_mm REAL NOT NULL,
    pixel_hash BLOB NOT NULL,
    array INTEGER REFERENCES arrays,
    array_row INTEGER
);
CREATE INDEX slices_by_series ON slices (series, position_mm);
CREATE INDEX slices_by_hash ON slices (pixel_hash);
CREATE INDEX slices_by_array ON slices (array);

-- Append-only. A null value withdraws the label.
CREATE TABLE labels (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    value TEXT,
    run INTEGER NOT NULL REFERENCES runs
);
CREATE INDEX labels_by_study ON labels (study, id);

-- A reviewer's verdict on the class that a report showed for a study, and the class that it left the study with.
CREATE TABLE marks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    label TEXT NOT NULL,
    verdict TEXT NOT NULL CHECK (verdict IN ('right', 'wrong', 'unusable')),
    result TEXT,
    run INTEGER NOT NULL REFERENCES runs
);
CREATE INDEX marks_by_study ON marks (study);

-- Those that a reviewer asked the buffer to keep.
CREATE TABLE kept_studies (
    study INTEGER PRIMARY KEY REFERENCES studies ON DELETE CASCADE,
    run INTEGER NOT NULL REFERENCES runs
);

-- `slices_elsewhere` were learned in another workspace, and did not come with the bundle.
CREATE TABLE versions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    parent INTEGER REFERENCES versions,
    run INTEGER NOT NULL REFERENCES runs,
    manifest_sha256 TEXT NOT NULL,
    weights_sha256 TEXT NOT NULL,
    buffer_capacity INTEGER NOT NULL,
    buffer_slices INTEGER NOT NULL,
    buffer_sha256 TEXT NOT NULL,
    slices_elsewhere INTEGER NOT NULL DEFAULT 0
);

-- A stack: the newest row that no rollback undid is the current version.
CREATE TABLE promotions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    version INTEGER NOT NULL REFERENCES versions,
    run INTEGER NOT NULL REFERENCES runs,
    undone_by INTEGER REFERENCES runs
);

-- The studies that were new to a version, with the class that it learned for each.
CREATE TABLE learned_studies (
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    version INTEGER NOT NULL REFERENCES versions,
    label TEXT NOT NULL,
    PRIMARY KEY (study, version)
) WITHOUT ROWID;

-- Every slice that its training drew from, replayed ones too.
CREATE TABLE learned_slices (
    slice INTEGER NOT NULL REFERENCES slices ON DELETE CASCADE,
    version INTEGER NOT NULL REFERENCES versions,
    PRIMARY KEY (slice, version)
) WITHOUT ROWID;

CREATE TABLE buffer_slices (
    slice INTEGER NOT NULL REFERENCES slices ON DELETE CASCADE,
    version INTEGER NOT NULL REFERENCES versions,
    PRIMARY KEY (slice, version)
) WITHOUT ROWID;

-- Probabilities, here and below, are little-endian float32 in the order of the version's classes.
CREATE TABLE predictions (
    slice INTEGER NOT NULL REFERENCES slices ON DELETE CASCADE,
    version INTEGER NOT NULL REFERENCES versions,
    probabilities BLOB NOT NULL,
    unfamiliarity REAL NOT NULL,
    PRIMARY KEY (slice, version)
) WITHOUT ROWID;

-- Of a few slices of some studies at sites that the version has not learned.
CREATE TABLE unfamiliarity (
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    version INTEGER NOT NULL REFERENCES versions,
    value REAL NOT NULL,
    PRIMARY KEY (study, version)
) WITHOUT ROWID;

-- `fingerprint` covers the parent, data and settings that the probe came from.
CREATE TABLE probes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    parent INTEGER NOT NULL REFERENCES versions,
    site TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    weights_sha256 TEXT NOT NULL,
    run INTEGER NOT NULL REFERENCES runs
);

CREATE TABLE probe_scores (
    slice INTEGER NOT NULL REFERENCES slices ON DELETE CASCADE,
    probe INTEGER NOT NULL REFERENCES probes ON DELETE CASCADE,
    drift REAL NOT NULL,
    parent_probabilities BLOB NOT NULL,
    probe_probabilities BLOB NOT NULL,
    PRIMARY KEY (slice, probe)
) WITHOUT ROWID;

-- The slices at risk in the flagged cases of a probe's latest report.
CREATE TABLE flagged_slices (
    slice INTEGER NOT NULL REFERENCES slices ON DELETE CASCADE,
    probe INTEGER NOT NULL REFERENCES probes ON DELETE CASCADE,
    PRIMARY KEY (slice, probe)
) WITHOUT ROWID;

-- The last three tables hold keyed digests: of erased patients' IDs and slices, of problems, and of files.
CREATE TABLE erased (trace BLOB PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs) WITHOUT ROWID;

CREATE TABLE alarms (topic TEXT NOT NULL, digest BLOB NOT NULL, PRIMARY KEY (topic, digest)) WITHOUT ROWID;

CREATE TABLE seen_files (first BLOB PRIMARY KEY, files BLOB NOT NULL, about TEXT NOT NULL);
"""

# Each has a table KIND_ids among the identities.
IDENTIFIED = {"patient": "patients", "study": "studies", "series": "series", "slice": "slices"}

# Each row's ID is that of its catalogue row.
IDENTITIES = f"""
PRAGMA user_version = {FORMAT};

CREATE TABLE pseudonym_key (key BLOB NOT NULL);

-- The age identity that opens bundles, once one has been asked for.
CREATE TABLE bundle_key (key TEXT NOT NULL);

CREATE TABLE patient_ids (patient INTEGER PRIMARY KEY, patient_id TEXT NOT NULL, issuer TEXT NOT NULL);
CREATE INDEX patients_by_id ON patient_ids (patient_id);

CREATE TABLE study_ids (
    study INTEGER PRIMARY KEY,
    accession_number TEXT NOT NULL,
    study_date TEXT NOT NULL,
    study_uid TEXT NOT NULL
);

CREATE TABLE series_ids (series INTEGER PRIMARY KEY, series_uid TEXT NOT NULL, series_number INTEGER);

CREATE TABLE slice_ids (
    slice INTEGER PRIMARY KEY,
    sop_class_uid TEXT NOT NULL,
    sop_instance_uid TEXT NOT NULL,
    frame_number INTEGER,
    instance_number INTEGER,
    acquisition_number INTEGER
);
"""

# Made for each connection, so that they can change without a new format.
VIEWS = """
CREATE TEMP VIEW study_facts AS
SELECT studies.id AS study, patients.id AS patient, pseudonym, site, split, series.id AS series,
       slice_count, missing_slices, studies.id IN (SELECT study FROM kept_studies) AS kept,
       (SELECT value FROM labels WHERE labels.study = studies.id ORDER BY labels.id DESC LIMIT 1) AS label
FROM studies
JOIN patients ON patients.id = studies.patient
JOIN series ON series.id = studies.series;

CREATE TEMP VIEW lineage AS
WITH RECURSIVE line (version, ancestor) AS (
    SELECT number, number FROM versions
    UNION ALL
    SELECT version, parent FROM line JOIN versions ON number = ancestor WHERE parent IS NOT NULL
)
SELECT * FROM line;
"""

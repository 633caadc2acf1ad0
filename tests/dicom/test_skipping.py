import pytest
from pydicom import uid
from pydicom.dataset import Dataset

from tests.dicom.reading import found, reasons
from tests.dicom.writer import multi_frame, slices, tag, volume, write, write_series

HU = volume(5)
CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"ImageType": r"ORIGINAL\PRIMARY\LOCALIZER"}, "localizer"),
        ({"ImageType": r"ORIGINAL\PRIMARY\LOCALIZER\CT_SOM5 TOP", "ImageOrientationPatient": None}, "localizer"),
        ({**CAPTURE, "ImageType": r"DERIVED\SECONDARY\DOSE_INFO"}, "dose report"),
        ({"SeriesDescription": "Dose Report"}, "dose report"),
        ({"SeriesDescription": "Dose_Report"}, "dose report"),
        ({"SOPClassUID": uid.XRayRadiationDoseSRStorage, "Modality": "SR", "PixelData": None}, "dose report"),
        (CAPTURE, "screen capture"),
        ({"SOPClassUID": uid.MultiFrameTrueColorSecondaryCaptureImageStorage}, "screen capture"),
        ({"ImageType": r"DERIVED\SECONDARY\SCREEN SAVE"}, "screen capture"),
        ({"BurnedInAnnotation": "YES"}, "burned-in text"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "not axial"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "not axial"),
        ({"tilt": 45}, "not axial"),
        ({"ImageType": r"DERIVED\SECONDARY\REFORMATTED\AVERAGE"}, "reformat of another series"),
        ({"ImageType": r"DERIVED\SECONDARY\MPR"}, "reformat of another series"),
        ({"ImageType": r"DERIVED\PRIMARY\AXIAL\CT_SOM5 MIP"}, "MIP"),
        ({"ImageType": r"DERIVED\PRIMARY\VOLUME\MAXIMUM"}, "MIP"),
        ({"SeriesDescription": "AX_MIP 10mm"}, "MIP"),
        ({"SeriesDescription": "Lung MinIP"}, "MIP"),
        ({"SeriesDescription": "Chest w/ contrast MIP"}, "MIP"),
        ({"SOPClassUID": uid.MRImageStorage, "Modality": "MR"}, "modality other than CT"),
        ({"SOPClassUID": uid.PositronEmissionTomographyImageStorage, "Modality": "PT"}, "modality other than CT"),
        ({"SOPClassUID": uid.RTStructureSetStorage, "Modality": "RTSTRUCT", "PixelData": None}, "other than CT"),
        ({"SOPClassUID": uid.RawDataStorage, "PixelData": None}, "not a CT image"),
    ],
)
@pytest.mark.parametrize("private_bytes", [0, 40_000], ids=["short header", "long header"])
def test_what_is_not_an_axial_ct_is_skipped_with_its_reason(tmp_path, tags, reason, private_bytes):
    (dataset,) = slices(HU[:1], **tags)
    dataset.private_block(0x01F7, "VENDOR", create=True).add_new(1, "OB", bytes(private_bytes))
    write(tmp_path, [dataset])
    (series,) = found(tmp_path)
    assert reason in series.skip_reason
    assert len(series.read().hu) == 0


def test_an_enhanced_mip(tmp_path):
    write(tmp_path, [multi_frame(slices(HU, VolumeBasedCalculationTechnique="MAX_IP"))])
    assert reasons(tmp_path) == ["It is a MIP or another projection."]


def test_a_localizer_inside_a_series_leaves_the_rest(tmp_path):
    write(tmp_path, slices(HU[:1], ImageType=r"ORIGINAL\PRIMARY\LOCALIZER") + slices(HU))
    localizer, series = found(tmp_path)
    assert "localizer" in localizer.skip_reason
    assert series.read().hu.tolist() == HU.tolist()


@pytest.mark.parametrize(
    ("z", "description"),
    [([0] * 5, ""), ([0], "PreMonitoring"), ([0, 0], "Smart_Prep"), ([0, 0, -5, -5], "SureStart"), ([0], "locator")],
)
def test_bolus_tracking(tmp_path, z, description):
    write_series(tmp_path, HU[: len(z)], z=z, SeriesDescription=description)
    (reason,) = reasons(tmp_path)
    assert "bolus tracking" in reason


@pytest.mark.parametrize(
    "tags",
    [
        *(
            {"SeriesDescription": description}
            for description in (
                "Low Dose Chest",
                "Thorax iDose (4)",
                "Lung screening",
                "CTPA bolus tracking",
                "Chest SmartPrep 1.25",
                "Chest 1mm for MPR",
                "CTA chest + MIPs",
                "PE chest with MIP",
                "Chest source for MIP",
                "Thorax post scout",
                "Philips Brilliance",
            )
        ),
        {"ProtocolName": "Chest MIP COR SAG", "StudyDescription": "Dose report and MIP"},
        {"ImageType": r"ORIGINAL\PRIMARY\AXIAL\CT_SOM5 SPI"},
        {"ImageType": r"ORIGINAL\PRIMARY\AXIAL\LOW_DOSE"},
        {"ImageType": r"DERIVED\PRIMARY\AXIAL\CT_SOM5 MPR"},
        {"ImageType": r"DERIVED\SECONDARY\AXIAL"},
        {"ImageType": r"DERIVED\PRIMARY\AXIAL\VMI"},
        {"ImageType": None},
        {"Modality": None},
        {"SOPClassUID": None},
        {"BurnedInAnnotation": "NO"},
    ],
    ids=str,
)
def test_a_diagnostic_series_is_not_skipped_for_a_word(tmp_path, tags):
    write_series(tmp_path, HU, **tags)
    assert reasons(tmp_path, "chest") == [None]


def write_named(folder, coded, series, study):
    tags = {"BodyPartExamined": coded, "SeriesDescription": series, "StudyDescription": study}
    write_series(folder, HU[:1], SpecificCharacterSet="ISO_IR 192", **tags)


@pytest.mark.parametrize(
    ("coded", "series", "study"),
    [
        (None, None, None),
        ("", "Body 5.0", "Staging"),
        ("", "胸部", ""),
        ("CHEST", "", "CT ABDOMEN"),
        ("CHEST", "incl. adrenals", "CT CHEST"),
        ("CHESTABDPELVIS", "", ""),
        ("WHOLEBODY", "", ""),
        ("ABDOMEN", "", "CT Thorax/Abdomen"),
        ("ABDOMEN", "Thorax 1.0 B70f", "Staging"),
        ("NECK", "Chest 2.0", "CT CHEST"),
        ("", "Tórax", "Abdomen"),
        ("", "CAP venous", ""),
        ("", "", "PET-CT skull base to mid thigh"),
        ("", "Head first supine", "CT CHEST"),
        ("", "arms overhead", "CT CHEST"),
        ("", "Arms above head", "CT CHEST"),
        ("", "left arm down", "CT CHEST"),
        ("", "1.0 caudocranial", "CT CHEST"),
        ("", "cranio-caudal", ""),
        ("", "Prone face down", "HRCT"),
        ("", "hand injection", "CTPA"),
        ("", "Abdomen window", "CT CHEST"),
    ],
)
def test_a_chest_or_silence_is_kept(tmp_path, coded, series, study):
    write_named(tmp_path, coded, series, study)
    assert reasons(tmp_path, "chest") == [None]


@pytest.mark.parametrize(
    ("coded", "series", "study"),
    [
        ("HEAD", "", ""),
        ("HEAD", "", "CT head and chest"),
        ("ABDOMEN", "", ""),
        ("KNEE", "", ""),
        ("", "", "CT Schädel"),
        ("", "", "Bestrahlungsplanung Becken"),
        ("", "Thoracic spine", ""),
        ("", "Brain 5.0", "CT CHEST"),
        ("ABDOMEN", "Lung", "CT ABDOMEN"),
        ("", "Lung bases", "CT ABDOMEN"),
        ("ABDOMEN", "Abdomen 3.0", "CT CHEST ABDOMEN"),
        ("", "ABD/PEL 5mm", "CT CHEST ABD PELVIS"),
        ("CHEST", "Abdomen 3.0", "CT CHEST ABD PELVIS"),
    ],
)
def test_another_body_part_is_skipped(tmp_path, coded, series, study):
    write_named(tmp_path, coded, series, study)
    assert reasons(tmp_path, "chest") == ["Its headers name a body part other than the chest."]
    assert reasons(tmp_path) == [None]


def test_a_coded_region_and_another_wanted_part(tmp_path):
    write_series(tmp_path, HU, AnatomicRegionSequence=[tag(Dataset(), CodeValue="69536005")])
    assert reasons(tmp_path, "head") == [None]
    assert reasons(tmp_path, "pelvis") == ["Its headers name a body part other than the pelvis."]

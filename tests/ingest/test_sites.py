import pytest

from hospital_cl import HospitalError
from hospital_cl.workflows.steps.sites import near_miss

ROUTES = """routes = [
    { site = "annex", station = "ct01", model = "Old" },
    { site = "north", station = "ct01" },
    { site = "south", model = "Revolution CT" },
]"""


def test_routes_go_by_station_and_model_and_the_first_that_fits(hospital):
    hospital.settings(ROUTES)
    hospital.scan("a", StationName="CT01", ManufacturerModelName="Old")
    hospital.scan("b", StationName="CT01", ManufacturerModelName="Revolution CT")
    hospital.scan("c", StationName="CT02", ManufacturerModelName="Revolution CT")
    hospital.scan("d", StationName="CT03", ManufacturerModelName="New")
    result = hospital.run("ingest", hospital.export)
    assert [list(hospital.by_id("site", site)) for site in ("annex", "north", "south")] == [["a"], ["b"], ["c"]]
    assert (result.exit_code, len(hospital.studies())) == (3, 3)
    assert "No route fits the station 'CT03' and model 'New'" in result.stdout
    assert "annex 1, north 1, south 1" in result.stdout


def test_the_site_flag_overrides_routes(hospital):
    hospital.settings(ROUTES)
    hospital.ingest(hospital.scan("a", StationName="CT01"), site="east")
    assert [study.site for study in hospital.studies()] == ["east"]


def test_a_site_is_needed_without_routes_or_with_labels(hospital):
    hospital.scan("a", StationName="CT01")
    with pytest.raises(HospitalError, match="or set routes"):
        hospital.ingest(site=None)
    hospital.settings(ROUTES)
    with pytest.raises(HospitalError, match="belongs to one site"):
        hospital.ingest(site=None, labels=hospital.csv("a,ill"))


def test_a_near_miss_is_refused_until_confirmed(hospital):
    hospital.ingest(hospital.scan("a"))
    before, other = hospital.content(), hospital.scan("b")
    result = hospital.run("ingest", other, "--site", "nroth")
    assert (result.exit_code, hospital.content()) == (1, before)
    assert "there is 'north'" in result.stderr
    assert hospital.run("ingest", other, "--site", "nroth", "--new-site").exit_code == 0
    assert hospital.run("ingest", hospital.scan("c"), "--site", "nroth").exit_code == 0
    assert [study.site for study in hospital.studies()] == ["north", "nroth", "nroth"]


def test_a_near_miss_among_the_routes_is_refused(hospital):
    hospital.settings('routes = [{ site = "north", station = "A" }, { site = "North", station = "B" }]')
    with pytest.raises(HospitalError, match="no site 'North', but there is 'north'"):
        hospital.ingest(hospital.scan("a", StationName="A"), site=None)


@pytest.mark.parametrize("typed", ["North", "nort", "northh", "nroth", "nirth", "nortj", "orth", "nörth", "north_"])
def test_slips_are_near_misses(typed):
    assert near_miss(typed, "north")


@pytest.mark.parametrize(
    "names",
    [("north", "south"), ("east", "west"), ("ct1", "ct2"), ("site-a", "site-b"), ("siteA", "siteB"), ("a", "b")],
)
def test_real_differences_are_not(names):
    assert not near_miss(*names)


@pytest.mark.parametrize("name", ["", " north", "a\nb", "x" * 65, "caf\udce9"])
def test_names_that_cannot_be_shown_are_refused(hospital, name):
    with pytest.raises(HospitalError, match="printable characters"):
        hospital.ingest(hospital.scan("a"), site=name)


def test_label_names_the_sites_when_its_own_is_unknown(hospital):
    hospital.ingest(hospital.scan("a"))
    with pytest.raises(HospitalError, match="The sites are: north"):
        hospital.label("a,ill", site="nroth")

"""What the tests ask of the reader, in one line each."""

import numpy as np

from hospital_cl.dicom import scan


def found(path, body_part=None):
    """The series under a path that has no unreadable files."""
    result = scan([path], body_part=body_part)
    assert result.unreadable == []
    return result.series


def reasons(path, body_part=None):
    return [series.read().skip_reason for series in found(path, body_part)]


def only(path):
    """The one series under a path."""
    (series,) = found(path)
    return series.read()


def assert_volumes(path, *expected):
    """The path holds these volumes, in any order, and no other series or damage."""
    read = [series.read() for series in found(path)]
    assert [(series.skip_reason, series.unreadable) for series in read] == [(None, [])] * len(expected)
    assert {series.hu.dtype for series in read} == {np.dtype(np.int16)}
    assert sorted(series.hu.tolist() for series in read) == sorted(hu.tolist() for hu in expected)


def problems(path):
    """The reason for each file that could not be read, at either stage, by its path under `path`."""
    result = scan([path], body_part=None)
    unreadable = result.unreadable + [problem for series in result.series for problem in series.read().unreadable]
    return {problem.source.removeprefix(f"{path}/"): problem.reason for problem in unreadable}

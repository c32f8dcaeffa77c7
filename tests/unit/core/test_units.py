import pytest

from outhaul_core.errors import RequestError
from outhaul_core.units import format_duration, format_size, parse_duration, parse_size

DURATIONS = {"350ms": 0.35, "1.5h": 5400, "1h30m": 5400, "1h 30m": 5400, "2 days": 172_800, "01:30:00": 5400}
DURATIONS |= {"5S": 5, "2 mins": 120, ".5s": 0.5, "0": 0, " 2.h ": 7200, "0.5ms": 0.001, "1\u00a0s": 1}
SIZES = {"512": 512, "512 B": 512, "2 GB": 2 << 30, "2g": 2 << 30, "1.5MB": 3 << 19, "2gb": 2 << 30}
SIZES |= {"2 GiB": 2 << 30, "8.GB": 8 << 30, "0": 0, "1.1 KB": 1126, "7 bytes": 7}


@pytest.mark.parametrize(("text", "seconds"), DURATIONS.items())
def test_a_duration_is_read_as_seconds(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "-1s", "1,5h", "01:30", "3M", "1h 30", "s", "2 years", "9" * 5000 + "s"]
)
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(RequestError, match="is not a duration"):
        parse_duration(text)


def test_a_bare_number_is_asked_for_its_unit():
    with pytest.raises(RequestError, match="no unit; write 90s"):
        parse_duration("90")


@pytest.mark.parametrize(("text", "size"), SIZES.items())
def test_a_size_is_read_as_bytes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "1.5", "1.5 B", "-1", "1,5 GB", "1,000", "GB", "2 XB", "9" * 5000])
def test_an_unclear_size_is_refused(text):
    with pytest.raises(RequestError, match="is not a size"):
        parse_size(text)


def test_durations_are_written_as_in_a_human_trace():
    expected = {0: "0ms", 999: "999ms", 1000: "1s", 1250: "1.3s", 59_950: "60s", 60_000: "1m"}
    expected |= {90_500: "1m 31s", 3_601_000: "1h 1s", 90_000_000: "1d 1h", 119_500: "2m"}
    assert {ms: format_duration(ms) for ms in expected} == expected


def test_sizes_are_written_as_in_a_human_trace():
    expected = {0: "0", 1023: "1023 B", 1024: "1 KB", 1280: "1.2 KB", 1792: "1.8 KB", 1_048_575: "1024 KB"}
    expected |= {5_767_168: "5.5 MB", 10 << 40: "10 TB"}
    assert {size: format_size(size) for size in expected} == expected

"""The released Python names still work as they did."""

import typing
from operator import attrgetter

import pytest

import outhaul
from tests.support.promises import PROMISED, parameters_of

PYTHON = PROMISED["python"]


def test_every_name_is_public():
    for name in PYTHON["names"].split():
        assert name in outhaul.__all__ and getattr(outhaul, name).__name__ == name


@pytest.mark.parametrize("name", PYTHON["signatures"])
def test_a_function_has_its_signature(name):
    assert parameters_of(attrgetter(name)(outhaul)) == PYTHON["signatures"][name]


@pytest.mark.parametrize("name", PYTHON["keywords"])
def test_a_type_checker_knows_a_functions_keywords(name):
    [keywords] = typing.get_args(typing.get_type_hints(attrgetter(name)(outhaul))["options"])
    assert not set(PYTHON["keywords"][name].split()) - keywords.__annotations__.keys()


def test_publish_takes_its_keywords(s3):
    """The first unknown keyword is the one refused, so nothing runs."""
    for keyword in set(PYTHON["keywords"]["publish"].split()) - {"config"}:
        with pytest.raises(outhaul.RequestError, match="zzzz"):
            outhaul.publish("a", "b", **{keyword: "1"}, zzzz=1)


def test_results_and_errors_have_their_attributes(s3):
    with outhaul.Publisher() as publisher:
        request = publisher.submit("s3://work/run/a.bam", "s3://results/").result()
    with pytest.raises(outhaul.PublishError) as failed:
        outhaul.publish("s3://work/absent", "s3://results/")
    with pytest.raises(outhaul.RequestError) as refused:
        outhaul.publish("s3://work/run/", "s3://results/", batch_size=0)
    with pytest.raises(outhaul.UnreachableError) as unreachable:
        outhaul.publish("s3://work/run/", "s3://absent/")
    errors = [failed.value, refused.value, unreachable.value]
    [row], [record] = publisher.result.receipt(), publisher.result.trace()

    assert all(isinstance(error, outhaul.OuthaulError) for error in errors)
    found = [publisher, publisher.result, request, row, record, *errors]
    for each, name in zip(found, PYTHON["attributes"], strict=True):
        assert isinstance(each, getattr(outhaul, name))
        assert not [word for word in PYTHON["attributes"][name].split() if not hasattr(each, word)], name

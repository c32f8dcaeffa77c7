import pytest
from botocore.exceptions import ClientError


@pytest.fixture
def s3(standin):
    """boto3, on a stand-in whose bucket `work` holds `small`, `large` (20 MiB) and `huge` (6 GiB)."""
    standin.seed("work", {"small": 4096, "large": 20 * 2**20, "huge": 6 * 2**30})
    standin.configure_bucket("results")
    return standin.client


@pytest.fixture
def copy(s3):
    def copy(source="small", target="out", **options):
        return s3.copy_object(
            Bucket="results", Key=target, CopySource={"Bucket": "work", "Key": source}, **options
        )

    return copy


@pytest.fixture
def refusal():
    """The error code with which a call fails."""

    def refusal(call, *arguments, **options):
        with pytest.raises(ClientError) as caught:
            call(*arguments, **options)
        return caught.value.response["Error"]["Code"]

    return refusal

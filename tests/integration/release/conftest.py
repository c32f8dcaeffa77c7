from tests.integration.api.conftest import s3

__all__ = ["s3"]

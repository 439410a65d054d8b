from tests.support.places import minio, oss, place, s3  # noqa: F401

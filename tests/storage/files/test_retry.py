import pytest

from volmorph.storage.files import retry


def error_of(name, *arguments, base=Exception, **fields):
    """An error of a library that need not be installed: its class's name, and its fields."""
    error = type(name, (base,), {})(*arguments)
    vars(error).update(fields)
    return error


@pytest.mark.parametrize(
    ("error", "status", "is_transient", "is_denial"),
    [
        # gcsfs
        (error_of("HttpError", code=503), 503, True, False),
        (error_of("HttpError", code="429"), 429, True, False),
        (error_of("HttpError", code=401), 401, False, True),
        (OSError("Forbidden: b/scans/o/zarr.json\nno access"), 403, False, True),
        (error_of("ChecksumError"), None, True, False),
        # adlfs lets Azure's errors through
        (error_of("HttpResponseError", status_code=500), 500, True, False),
        (error_of("HttpResponseError", status_code=403), 403, False, True),
        (error_of("ClientAuthenticationError", status_code=None), None, False, True),
        (error_of("ServiceRequestError"), None, True, False),
        (error_of("IncompleteReadError", status_code=206), 206, True, False),
        # s3fs
        (error_of("ClientError", response={"ResponseMetadata": {"HTTPStatusCode": 409}}), 409, True, False),
        (error_of("NoCredentialsError"), None, False, True),
        (error_of("Other", code=7), None, False, False),
    ],
)
def test_errors_of_object_stores(error, status, is_transient, is_denial):
    outer = OSError("cannot use it")
    outer.__cause__ = error
    found = retry.http_status(outer), retry.is_transient(outer), retry.is_denial(outer)
    assert found == (status, is_transient, is_denial)


def test_blob_that_exists_is_no_transient_fault():
    error = FileExistsError("a")
    error.__cause__ = error_of("ResourceExistsError", status_code=409)
    assert not retry.is_transient(error)


def test_pauses_vary_around_their_means(monkeypatch):
    def fail():
        raise ConnectionError

    pauses = []
    monkeypatch.setattr(retry.time, "sleep", pauses.append)
    monkeypatch.setattr(retry, "PAUSES", (2,) * 20)
    with pytest.raises(ConnectionError):
        retry.retrying(fail)
    assert len(set(pauses)) == 20
    assert all(1 <= pause <= 3 for pause in pauses)

"""Turns a failed request to a bucket into a message that names the cause and holds no secret.

obstore's own text is never shown. It quotes the request's URL, which may carry a signature, and the
store's answer, which may repeat the key and the session token.
"""

import errno
import re

from nightgate_core.errors import Code, InputError, StatusError

_STATUS = re.compile(r"status code: (\d{3})")
_ERROR_CODE = re.compile(r"<Code>([A-Za-z.]{1,60})</Code>")
_HOST = re.compile(r"Error performing [A-Z]+ https?://(?:[^/\s]*@)?([^/?\s]+)")
_BAD_KEY = re.compile(r'Path "(.*?)"(?::| contained)', re.DOTALL)
_CAUSE = re.compile(
    r"Connection refused|Connection reset|Network is unreachable|dns error|timed out|TimedOut"
    r"|InvalidCertificate"
)
_CAUSES = {
    "dns error": "its name is not known",
    "TimedOut": "timed out",
    "InvalidCertificate": "its certificate is not trusted",
}
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE, or the machine's role",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS, or the machine's service account",
    "az": "AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN, or the machine's identity",
}
_TOKEN_REQUEST = re.compile(
    r"api/token|security-credentials|computeMetadata|oauth2|token request|AssumeRole|/credentials"
)


class BucketError(StatusError):
    """A request to a bucket failed, and the same request may work later."""


class BucketRefusal(BucketError):
    """The bucket, the credentials or a name is wrong, so trying again will not help."""

    exit_code = InputError.exit_code


def missing(url: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such object", url)


def explain(error: BaseException, url: str) -> Exception:
    """`FileNotFoundError` stands for a missing object, and `FileExistsError` for a lost race."""
    text, kind = str(error), type(error).__name__
    scheme, _, bucket_and_key = url.partition("://")
    status, code, host = (_found(pattern, text) for pattern in (_STATUS, _ERROR_CODE, _HOST))
    answer = " ".join(filter(None, (status, code)))

    def refusal(reason: str, code: Code = Code.FAILED_PRECONDITION) -> BucketRefusal:
        return BucketRefusal(code, f"Cannot use {url}: {reason}")

    if code in ("NoSuchBucket", "ContainerNotFound"):
        return refusal(f"the bucket {bucket_and_key.partition('/')[0]!r} does not exist at {host}.")
    if isinstance(error, FileNotFoundError):
        return missing(url)
    if kind in ("AlreadyExistsError", "PreconditionError"):
        return FileExistsError(errno.EEXIST, "Another writer has changed it", url)
    if kind == "InvalidPathError":
        return refusal(
            f"it holds an object named {_found(_BAD_KEY, text)!r}. Rename or delete that: a name "
            "cannot have a control character, or a part that is empty, '.' or '..'."
        )
    if "redirect without LOCATION" in text or code == "AuthorizationHeaderMalformed":
        return refusal("the bucket is in another region. Set AWS_REGION.")
    if code == "RequestTimeTooSkewed":
        return refusal("this machine's clock is too far from the store's. Set the clock.")
    if status in ("401", "403") or code in ("ExpiredToken", "InvalidToken"):
        reason = f"access is denied ({answer}). Check {_CREDENTIALS[scheme]}."
        return refusal(reason, Code.PERMISSION_DENIED)
    if kind == "UnauthenticatedError" or _TOKEN_REQUEST.search(text.replace(bucket_and_key, "")):
        reason = (
            f"no credentials could be had{host and f' from {host}'}. Check {_CREDENTIALS[scheme]}."
        )
    elif status == "501" or (status.startswith("4") and status not in ("408", "409", "429")):
        return refusal(f"{host} refused the request ({answer}).")
    elif status:
        reason = f"{host} answered {answer}."
    else:
        cause = found[0] if (found := _CAUSE.search(text)) else "the request failed"
        reason = f"{host or 'the store'} gave no answer ({_CAUSES.get(cause, cause.lower())})."
    return BucketError(Code.UNAVAILABLE, f"Cannot use {url}: {reason}")


def _found(pattern: re.Pattern[str], text: str) -> str:
    return match[1] if (match := pattern.search(text)) else ""

"""Calls AWS: all pages of a listing, and patience with throttling and with lag."""

import functools
import random
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from formup._model.errors import FormupError, InputError
from formup._model.providing import ProviderContext

_T = TypeVar("_T")
Answer = dict[str, Any]

# boto3's own retries would repeat a create whose answer was lost, and so make two.
_CONFIG = Config(retries={"total_max_attempts": 1}, connect_timeout=10, read_timeout=60)
_THROTTLED = re.compile(r"Throttl|RequestLimitExceeded|TooManyRequests|SlowDown")
_ABSENT = re.compile(r"NotFound|NoSuch|Gateway\.NotAttached")
# Auto Scaling and EC2 have one code for many things.
_LAGGING = re.compile(r"Invalid IAM Instance Profile|does not exist|not found|may not be valid")
_BUSY = re.compile(
    r"DependencyViolation|InUse|DeleteConflict|ScalingActivityInProgress|ResourceContention"
    r"|OperationAborted|ConcurrentModification"
)
_DENIED = re.compile(r"AccessDenied|UnauthorizedOperation")
_UNKNOWN_CALLER = re.compile(r"InvalidClientTokenId|ExpiredToken|AuthFailure|SignatureDoesNot")
_UNDOING = ("delete_", "deregister_", "detach_", "remove_", "revoke_", "terminate_", "untag_")
# For how many seconds each kind of refusal is borne.
_PATIENCE = {"throttled": 300, "lagging": 60, "busy": 600, "failing": 20}
# Elsewhere, a permission has the name of its action.
_PERMISSIONS = {
    "s3:ListBuckets": "s3:ListAllMyBuckets",
    "s3:ListObjectVersions": "s3:ListBucketVersions",
    "s3:GetPublicAccessBlock": "s3:GetBucketPublicAccessBlock",
    "s3:PutPublicAccessBlock": "s3:PutBucketPublicAccessBlock",
}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 10.0
_PAGE = 100
_CREDENTIALS = "set AWS_PROFILE, or give credentials in any other way that the AWS CLI takes"
_making = threading.Lock()  # a client may be shared among threads, but not made by two at once


class Uncertain(FormupError):
    """A change may or may not have been made."""


class Differs(FormupError):
    """A dry run has come to a change."""


class Clients:
    def __init__(self) -> None:
        self._session = functools.cache(boto3.Session)
        self._made: dict[tuple[str, str], Any] = {}

    def get(self, service: str, region: str) -> Any:
        with _making:
            if (service, region) not in self._made:
                client = self._session().client(service, region, config=_CONFIG)
                self._made[service, region] = client
            return self._made[service, region]


class Cloud:
    """An operation is named like `ec2.describe_vpcs`. Errors in `bear` give an empty answer."""

    def __init__(
        self, clients: Clients, region: str, errand: ProviderContext, *, dry: bool = False
    ) -> None:
        self.errand = errand
        self.is_dry = dry
        self.has_written = False
        self._clients = clients
        self._region = region

    @functools.cached_property
    def caller(self) -> Answer:
        return self.read("sts.get_caller_identity")

    def read(self, operation: str, bear: Collection[str] = (), **arguments: Any) -> Answer:
        return self._call(operation, arguments, bear, writes=False)

    def every(
        self, operation: str, key: str, bear: Collection[str] = (), **arguments: Any
    ) -> list[Any]:
        """A short page need not be the last."""
        arguments = self._page_size(operation, arguments) | arguments
        items = []
        while True:
            page = self.read(operation, bear, **arguments)
            items += page.get(key, [])
            if token := page.get("NextToken"):
                arguments["NextToken"] = token
            elif token := page.get("ContinuationToken"):
                arguments["ContinuationToken"] = token
            elif token := page.get("NextMarker") or (page.get("IsTruncated") and page["Marker"]):
                arguments["Marker"] = token
            else:
                return items

    def write(self, operation: str, bear: Collection[str] = (), **arguments: Any) -> Answer:
        """Undoing what is not there is no error. Raises Uncertain."""
        action = self._action(operation)
        if self.is_dry:
            raise Differs(f"it differs from the file, and needs {action}")
        self.errand.log(f"{action} {_subject(arguments)}".rstrip())
        self.has_written = True
        return self._call(operation, arguments, bear, writes=True)

    def until(self, probe: Callable[[], _T | None], what: str, seconds: float = 120) -> _T:
        """`what` ends the sentence "waiting for"."""
        if found := self.within(seconds, probe, what):
            return found
        raise FormupError(f"gave up waiting for {what} after {seconds:g}s", "apply again")

    def within(self, seconds: float, probe: Callable[[], _T | None], what: str) -> _T | None:
        deadline = time.monotonic() + seconds
        for number, pause in enumerate(_pauses()):
            if (found := probe()) or time.monotonic() >= deadline:
                return found
            if self.is_dry:
                raise Differs(f"it lacks {what}")
            if not number:
                self.errand.log(f"waiting for {what}")
            self.errand.pause(min(pause, max(0, deadline - time.monotonic())))
        raise AssertionError

    def permission(self, operation: str) -> str:
        action = self._action(operation)
        return _PERMISSIONS.get(action, action)

    def _call(
        self, operation: str, arguments: Answer, bear: Collection[str], *, writes: bool
    ) -> Answer:
        method = operation.partition(".")[2]
        waited, pauses, told = 0.0, _pauses(), ""
        while True:
            self.errand.pause(0)
            try:
                answer: Answer = getattr(self._client(operation), method)(**arguments)
            except exceptions.ClientError as error:
                code = error.response["Error"].get("Code", "")
                text = f"{code}: {error.response['Error'].get('Message', '')}"
                is_absent = _ABSENT.search(code) or "not found" in text.lower()
                if code in bear or (is_absent and method.startswith(_UNDOING)):
                    return {}
                status = error.response["ResponseMetadata"].get("HTTPStatusCode", 0)
                kind = _kind(code, text, status, writes=writes)
            except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
                kind, text = "failing", str(error)
            except ResponseParserError:
                kind, text = "failing", "the answer cannot be read"
            except exceptions.BotoCoreError as error:
                raise _unusable(error) from None
            else:
                return answer
            message = f"{self._action(operation)} failed: {text.rstrip('.')}"
            if kind == "failing" and writes:
                raise Uncertain(message, "apply again")
            if waited >= _PATIENCE.get(kind, 0):
                raise FormupError(message, self._remedy(operation, kind, text))
            if told != (told := text):
                self.errand.log(f"{message}; trying again")
            waited += (pause := next(pauses))
            self.errand.pause(pause)

    def _remedy(self, operation: str, kind: str, text: str) -> str:
        if _DENIED.search(text):
            return f"allow {self.permission(operation)}; docs/aws.md has the whole policy"
        if _UNKNOWN_CALLER.search(text):
            return _CREDENTIALS
        if kind == "busy":
            return "remove what still uses it, and try again"
        return "try again later" if kind in ("throttled", "failing") else ""

    def _client(self, operation: str) -> Any:
        try:
            return self._clients.get(operation.partition(".")[0], self._region)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise _unusable(error) from None

    def _action(self, operation: str) -> str:
        meta = self._client(operation).meta
        name = meta.method_to_api_mapping[operation.partition(".")[2]]
        return f"{meta.service_model.signing_name}:{name}"

    def _page_size(self, operation: str, arguments: Answer) -> dict[str, Any]:
        if any(key.endswith(("Ids", "Names")) for key in arguments):
            return {}  # EC2 refuses a size along with these.
        model = self._client(operation).meta.service_model
        taken = model.operation_model(self._action(operation).partition(":")[2]).input_shape.members
        return {key: _PAGE for key in ("MaxResults", "MaxRecords") if key in taken}


def _kind(code: str, text: str, status: int, *, writes: bool) -> str:
    if _THROTTLED.search(code) or status == 429:
        return "throttled"
    if _BUSY.search(code):
        return "busy"
    if status >= 500 and "Capacity" not in code:
        return "failing"
    # A read that may find nothing says so with `bear`.
    return "lagging" if _ABSENT.search(code) or (writes and _LAGGING.search(text)) else ""


def _pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _subject(arguments: Answer) -> str:
    names = (v for k, v in arguments.items() if k.endswith(("Name", "Id", "Arn", "Bucket")))
    return next((name for name in names if isinstance(name, str)), "")


def _unusable(error: Exception) -> FormupError:
    if isinstance(error, exceptions.ParamValidationError):
        return FormupError(" ".join(str(error).split()), "correct the value")
    return InputError(f"AWS cannot be used: {error}", _CREDENTIALS)

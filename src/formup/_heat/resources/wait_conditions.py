"""The resources that wait for signals to `formup serve`."""

import hashlib
from typing import Any

from formup._heat.evaluation import Evaluation
from formup._heat.handles import handle_attributes
from formup._heat.language.properties import Property
from formup._heat.language.unknown import known
from formup._heat.resources.base import HeatResource
from formup._heat.resources.deployments import TRANSPORTS
from formup._model.hosts import SIGNALS_HOST
from formup._model.signals import HANDLE_MARK, handle_token_subject
from formup._model.values import NotYetKnown, Value
from formup._model.work import Fingerprint, Job, Teardown, Work

_TOKEN = "TOKEN_SIGNAL"


class WaitConditionHandle(HeatResource):
    PROPERTIES = {"signal_transport": Property("string", _TOKEN, choices=(_TOKEN, *TRANSPORTS))}
    ATTRIBUTES = ("token", "endpoint", "curl_cli", "signal")

    def validate(self, evaluation: Evaluation) -> None:
        if not self.context.snapshot.server_url and self.context.snapshot.id:
            message = "no server has run on this state, so no signal can come"
            self.warn(message, "start one with 'formup serve'")
        self.reference(evaluation)

    def reference(self, evaluation: Evaluation) -> str:
        """Under any transport but the default it is a URL, which then has the token in it."""
        has_token = known(self.properties(evaluation)["signal_transport"]) == _TOKEN
        handle, told = self._access()
        reference = handle if has_token else f"{told['endpoint']}/{told['token']}"
        self.context.handles[reference] = self.context.metadata[HANDLE_MARK + self.path] = handle
        return reference

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        return self._access()[1][name]

    def _access(self) -> tuple[str, dict[str, str]]:
        """The seed goes with the stack, so one that is made again has none of the old signals."""
        context = self.context
        handle = hashlib.sha256(
            f"handle {context.randoms.seed()} {self.path}".encode()
        ).hexdigest()[:32]
        token = context.digest(handle_token_subject(handle), keyed=True)
        context.secrets.add(token)
        return handle, handle_attributes(context.snapshot.server_url, handle, token)


class WaitCondition(HeatResource):
    PROPERTIES = {
        "handle": Property("string", required=True),
        "timeout": Property("number", required=True, least=1, most=43200),
        "count": Property("integer", 1, least=1),
    }
    ATTRIBUTES = ("data",)

    def work(self, evaluation: Evaluation) -> Work:
        """Raises InputError."""
        try:
            given = known(self.properties(evaluation))
        except NotYetKnown as unknown:
            return Work(
                job=Job("wait", {}),
                fingerprints=dict.fromkeys(("handle", "count"), unknown),
                unknown=unknown,
            )
        if given["handle"] not in self.context.handles:
            remedy = "give the get_resource of an OS::Heat::WaitConditionHandle"
            raise self.error("'handle' is not a handle", remedy, "handle")
        args = given | {"handle": self.context.handles[given["handle"]]}
        parts: dict[str, Fingerprint | NotYetKnown] = {
            name: self.context.fingerprint(Value.public(args[name])) for name in ("handle", "count")
        }
        clearing = Teardown(Job("wait", {"handle": args["handle"]}))
        return Work(
            job=Job("wait", args, outputs=("data",)),
            fingerprints=parts,
            teardown=clearing,
            idempotent=True,
        )

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        return evaluation.output(self.path, SIGNALS_HOST, "data")

"""The resources that wait for signals to `formup serve`."""

import hashlib
from typing import Any

from formup._heat.evaluation import Evaluation
from formup._heat.handles import handle_attributes
from formup._heat.language.properties import Property
from formup._heat.language.unknown import known
from formup._heat.resources.base import HeatResource
from formup._heat.resources.deployments import TRANSPORTS
from formup._model.diagnostics import START_SERVER
from formup._model.hosts import SIGNALS_HOST
from formup._model.signals import HANDLE_MARK, handle_token_subject
from formup._model.values import NotYetKnown, Value
from formup._model.work import Job, Teardown, Work

_TOKEN = "TOKEN_SIGNAL"
_COMPARED = ("handle", "count")  # A wait begins anew when one of these changes.


class WaitConditionHandle(HeatResource):
    """`OS::Heat::WaitConditionHandle`: a URL on the server, with a token, that takes signals."""

    PROPERTIES = {"signal_transport": Property("string", _TOKEN, choices=(_TOKEN, *TRANSPORTS))}
    ATTRIBUTES = ("token", "endpoint", "curl_cli", "signal")

    def validate(self, evaluation: Evaluation) -> None:
        """Register the handle, and warn if no server has run on the state."""
        if not self.context.snapshot.server_url and self.context.snapshot.id:
            message = "no server has run on this state, so no signal can come"
            self.warn(message, "", "", START_SERVER)
        self.reference(evaluation)

    def reference(self, evaluation: Evaluation) -> str:
        """Return its id or, under any transport but the default, its URL with the token."""
        has_token = known(self.properties(evaluation)["signal_transport"]) == _TOKEN
        handle, attributes = self._access()
        reference = handle if has_token else f"{attributes['endpoint']}/{attributes['token']}"
        self.context.handles[reference] = self.context.metadata[HANDLE_MARK + self.path] = handle
        return reference

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        """Return one of the forms in which a sender is told where to signal."""
        return self._access()[1][name]

    def _access(self) -> tuple[str, dict[str, str]]:
        """Return the handle's id and its attributes.

        The seed goes with the stack, so a stack that is made again has none of the old signals.
        """
        context, generation = self.context, self.context.generations.of(self.path)
        subject = " ".join(["handle", context.randoms.seed(), self.path, *generation])
        handle = hashlib.sha256(subject.encode()).hexdigest()[:32]
        token = context.digest(handle_token_subject(handle), keyed=True)
        context.secrets.add(token)
        return handle, handle_attributes(context.snapshot.server_url, handle, token)


class WaitCondition(HeatResource):
    """`OS::Heat::WaitCondition`: a unit that is done once its handle has enough signals."""

    PROPERTIES = {
        "handle": Property("string", required=True),
        "timeout": Property("number", required=True, least=1, most=43200),
        "count": Property("integer", 1, least=1),
    }
    ATTRIBUTES = ("data",)

    def work(self, evaluation: Evaluation) -> Work:
        """Return the work of waiting. Its teardown drops the signals. Raises InputError."""
        try:
            given = known(self.properties(evaluation))
        except NotYetKnown as unknown:
            job = Job("wait", {})
            return Work(job=job, fingerprints=dict.fromkeys(_COMPARED, unknown), unknown=unknown)
        if given["handle"] not in self.context.handles:
            remedy = "give the get_resource of an OS::Heat::WaitConditionHandle"
            raise self.error("'handle' is not a handle", remedy, "handle")
        args = given | {"handle": self.context.handles[given["handle"]]}
        return Work(
            job=Job("wait", args, outputs=("data",)),
            fingerprints={n: self.context.fingerprint(Value.public(args[n])) for n in _COMPARED},
            teardown=Teardown(Job("wait", {"handle": args["handle"]})),
            idempotent=True,
        )

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        """Return the data of the signals by their ids, as JSON."""
        return evaluation.output(self.path, SIGNALS_HOST, "data")

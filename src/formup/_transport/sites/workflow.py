"""The one workflow. It hands a sealed call to a worker, and returns the sealed reply."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from formup._transport.sites.calls import ACTIVITY, HOLD, WORKFLOW


@workflow.defn(name=WORKFLOW, sandboxed=False)
class CallWorkflow:
    """The workflow that carries one call."""

    @workflow.run
    async def run(self, queue: str, sealed: bytes, patience: float) -> bytes:
        """Run the call as an activity on this queue.

        No other worker could take it, so it is tried once.
        """
        reply: bytes = await workflow.execute_activity(
            ACTIVITY,
            sealed,
            task_queue=queue,
            result_type=bytes,
            schedule_to_start_timeout=timedelta(seconds=patience),
            start_to_close_timeout=timedelta(seconds=patience + HOLD),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        return reply

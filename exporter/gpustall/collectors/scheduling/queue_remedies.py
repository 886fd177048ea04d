"""The steps for a pod that a queue of KAI or YuniKorn refuses."""

from gpustall.analysis.scheduling.diagnosis_types import QueueFix
from gpustall.analysis.scheduling.other_queues import KAI
from gpustall.core.text import command
from gpustall.domain.findings import Outlook, Step

_YUNIKORN_CONFIGURATION = "kubectl get configmaps -A --field-selector=metadata.name=yunikorn-configs -o yaml"


def build_queue_steps(queue: QueueFix, outlook: Outlook) -> list[Step]:
    steps = _build_kai_steps(queue) if queue.scheduler == KAI else _build_yunikorn_steps(queue)
    if outlook is Outlook.QUEUED:
        return [Step("Wait for the queue's running work to end. The next steps start it sooner."), *steps]
    return steps


def _build_kai_steps(queue: QueueFix) -> list[Step]:
    field = f"spec.resources.{queue.resource.lower().removesuffix('s')}.{queue.field}"
    alternative = "make the workload preemptible" if queue.field == "quota" else "request less"
    return [
        Step(
            "Read the queue's quotas and limits.", command("kubectl describe queues.scheduling.run.ai {}", queue.name)
        ),
        Step(
            f"Raise {field} of queue {queue.name} to more than {queue.total}, stop other work in it, or {alternative}."
        ),
    ]


def _build_yunikorn_steps(queue: QueueFix) -> list[Step]:
    inspect_step = Step("Read the queues, their limits and the placement rules.", _YUNIKORN_CONFIGURATION)
    resource = "vcore" if queue.resource == "cpu" else queue.resource
    if not resource:
        fix = (
            f"Make {f'queue {queue.name}' if queue.name else 'a queue'} accept and fit the application, or name another"
        )
        return [inspect_step, Step(f"{fix}. Then submit the workload again.")]
    if not queue.name:
        return [
            inspect_step,
            Step(f"Raise {resource} in maxresources of the user's or group's limit, or request less."),
        ]
    fix = f"Raise resources.max.{resource} of queue {queue.name}, or of the parent that limits it"
    return [inspect_step, Step(f"{fix}. Otherwise request less, or use another queue.")]

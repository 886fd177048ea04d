"""Separates what the cluster's components state from the text that a workload wrote and they quote.

That text is private to its namespace. Each function returns the part of a message that may be served and saved, and
returns its own result unchanged, so that a saved message is read like the original.
"""

import re

# The kubelet writes these outputs itself. Any other is what an exec probe printed, or an HTTP response's body.
_KUBELET_PROBE_OUTPUT = re.compile(
    r"""HTTP\ probe\ failed\ with\ statuscode:\ \d{3}
    |command\ timed\ out
    |service\ unhealthy\ \(responded\ with\ "[A-Z_]{1,20}"\)
    |timeout:\ failed\ to\ connect\ service\ "[\d.:a-f\[\]]{1,50}"
    |(?:Get\ "?https?://[\d.:a-f\[\]]{1,50}[\w./-]{0,100}"?:\ )?
        (?:(?:dial|read)\ tcp\ [\d.:a-f\[\]>-]{1,110}:\ (?:connect:\ |read:\ )?|net/http:\ )?
        (?:connection\ refused|connection\ reset\ by\ peer|no\ route\ to\ host|i/o\ timeout|EOF\b|request\ canceled
        |context\ deadline\ exceeded|TLS\ handshake\ timeout|http:\ server\ gave\ HTTP\ response\ to\ HTTPS\ client)
        (?:\ \(Client\.Timeout\ exceeded\ while\ awaiting\ headers\))?""",
    re.VERBOSE,
)
_PROBE = re.compile(r"(\w+ probe (?:failed|warning|(errored)[a-z ]{0,40})): ?")
# The runtime's error for a probe that did not complete can quote the command and its output.
_PROBE_ERROR_END = re.compile(r",? std(?:out|err):|(?<=timed out)| \"[^\"]{0,500}\" timed out")
# Older kubelets write the second form.
_HOOK = re.compile(r"(?:Exec|HTTP|Http) lifecycle hook \(|P(?:ostStart|reStop) handler: ")
_EXIT_CODE = re.compile(r"' exited with (\d{1,3}):")
# KubeRay, then Knative and KServe, put a log or a termination message after these.
_COPIED_LOG = re.compile(r"last available logs|Container failed with: ")
# Argo Workflows and Tekton put one after an exit code.
_AFTER_EXIT_CODE = re.compile(r"(?:\(exit code \d{1,3}\)|exited with code \d{1,3})(?=[:;])")
_API_REFUSAL = re.compile(r'" is (?:forbidden|invalid)')
# The controllers of these API groups do not read a workload's output.
_INFRASTRUCTURE_GROUP_SUFFIXES = (
    *(".k8s.io", "kueue.x-k8s.io", "autoscaling.x-k8s.io", "cluster.x-k8s.io", "volcano.sh", "keda.sh"),
    *("karpenter.sh", "karpenter.k8s.aws", "slinky.slurm.net"),
)


def strip_workload_text(message: str) -> str:
    """Returns `message` without the output of a probe or a hook, and without a log that it is known to quote."""
    if " probe " in message and (probe := _PROBE.match(message)):
        output = message[probe.end() :]
        if probe[2]:
            return probe[0] + _PROBE_ERROR_END.split(output, maxsplit=1)[0]
        known_output = _KUBELET_PROBE_OUTPUT.match(output)
        return probe[0] + known_output[0] if known_output else probe[1]
    if ("hook (" in message or "handler: " in message) and (hook := _HOOK.search(message)):
        exit_code = _EXIT_CODE.search(message)
        name = "PostStart hook" if hook[0].startswith("PostStart") else "Lifecycle hook"
        message = f"{message[: hook.start()]}{name} failed{f' with exit code {exit_code[1]}' if exit_code else ''}"
    if ("logs" in message or "with: " in message) and (copied_log := _COPIED_LOG.search(message)):
        return message[: copied_log.start()].rstrip(" ,:")
    return message


def strip_event_workload_text(message: str, reason: str, involved_group: str) -> str:
    """Returns the public part of an Event's `message`. `involved_group` is the API group of its object.

    Each operator has its own wording, and many copy a failed container's output into their Events. So the message of
    an operator's Event is private, unless it reports that an object could not be created.
    """
    message = strip_workload_text(message)
    is_infrastructure = "." not in involved_group or involved_group.endswith(_INFRASTRUCTURE_GROUP_SUFFIXES)
    if is_infrastructure and involved_group != "sparkoperator.k8s.io":
        return message
    if exit_code := _AFTER_EXIT_CODE.search(message):
        message = message[: exit_code.end()]
    if "creat" in reason.lower():
        return message
    if not (refusal := _API_REFUSAL.search(message)):
        return ""
    message = message[message.rfind("\n", 0, refusal.start()) + 1 :]
    first_line = message.partition("\n")[0]
    # A policy's explanation follows on further lines.
    return message if "denied the request" in first_line else first_line

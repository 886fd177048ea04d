"""Failed downloads, diverged training, and exceptions that only report another failure."""

import re

from gpustall.analysis.errors.signatures import DOWNLOAD_MARKER, Role, Signatures
from gpustall.domain.process_errors import ErrorCause

SIGNATURES = Signatures()
_add = SIGNATURES.add

_cause = ErrorCause.DOWNLOAD_FAILED
_HUB_URL = r"(?:huggingface\.co|hf\.co|hf-mirror\.com|modelscope\.cn|/resolve/)"
_add(
    _cause,
    "access_denied",
    "gatedrepoerror",
    "(?:cannot|trying to) access (?:a )?gated repo",
    "is a gated dataset",
    r"40[13] (?:client error|forbidden|unauthorized)[\s\S]{0,200}" + _HUB_URL + r"(?![\s\S]{0,300}repo_id)",
    r"an error occurred \((?:403|accessdenied|invalidaccesskeyid|expiredtoken)\) when calling the (?:get|head)object",
    needs_exception=True,
)
_add(
    _cause,
    "not_found",
    "(?:repository|revision)notfounderror",
    r"\.(?:remote)?entrynotfounderror: 404",
    "is not a local folder and is not a valid model identifier",
    r"404 client error[\s\S]{0,200}" + _HUB_URL,
    "doesn't exist on the hub or cannot be accessed",
    r"an error occurred \((?:404|nosuchkey|nosuchbucket)\) when calling the (?:get|head)object",
    needs_exception=True,
)
_add(_cause, "rate_limited", r"429 (?:client error|too many requests)[\s\S]{0,200}" + _HUB_URL, needs_exception=True)
_add(
    _cause,
    "unreachable",
    "localentrynotfounderror",
    "offlinemodeisenabled",
    r"we couldn't connect to '",
    r"couldn't reach .{0,200}(?:on the hub|https?://)",
    r"connectionpool\(host=\\?'[\w.-]{0,60}" + _HUB_URL,
    r"max retries exceeded with url: .{0,200}/resolve/",
    r"5\d\d server error[\s\S]{0,200}" + _HUB_URL,
    "connection to " + _HUB_URL + " timed out",
    # The scanner adds the second part to an exception that passed through a function that downloads.
    rf"^[\w.]{{0,80}}(?:url|http|connection|connect|timeout|ssl|proxy|protocol|chunkedencoding|gai)\w{{0,10}}error"
    rf"[\s\S]*{re.escape(DOWNLOAD_MARKER)}",
    "cas service error",
    "consistency check failed: file should be of size",
    "error while downloading",
    "contenttooshorterror",
    needs_exception=True,
)

_cause = ErrorCause.NAN_LOSS
_add(_cause, "loss_scale", "loss scale already at minimum", r"minimum loss scale reached")
_add(
    _cause,
    "nan",
    r"\bloss(?: value)? (?:is|became|becomes|was|went|contains) (?:nan|-?inf(?:inite|inity)?|not finite|non-finite)\b",
    r"\bloss became infinite or nan",
    r"\b(?:nan|non-finite)(?: or inf| values?)?(?: (?:detected|found|encountered))?"
    r"(?: in)?(?: the)? (?:training )?loss\b(?!\W{1,3}\d)",
    r"found (?:nan|inf) in local (?:forward loss|grad norm)",
    r"unexpected result (?:nan|inf)",
)
_add(
    _cause,
    "nan",
    r"returned nan values in its \d",
    r"total norm of order .{0,60}is non-finite",
    r"\b(?:loss|gradients?|grad norm)\b[^\n]{0,40}\bnan\b",
    r"\bnan\b[^\n]{0,40}\b(?:loss|gradients?)\b",
    "nanlossduringtrainingerror",
    "training has diverged",
    r"invalid value \(nan\) encountered in",
    needs_exception=True,
)

_add(
    ErrorCause.NODE_LOST,
    "ray_node_died",
    "nodediederror",
    r"(?:its|owner's|actor's) node (?:has (?:died|crashed)|was terminated)",
    r"all copies of \w{1,64} have been lost due to node failure",
    needs_exception=True,
)
_add(
    ErrorCause.KILLED_BY_SIGNAL,
    "dataloader_worker",
    r"dataloader worker \(pid.{0,30}is killed by signal: (?!aborted|terminated)",
)
_add(
    ErrorCause.NCCL_CONFIG_ERROR,
    "invalid_usage",
    "ncclinvalidusage",
    r"nccl error.{0,200}invalid usage",
    role=Role.UNSPECIFIC,
)

_cause = ErrorCause.APPLICATION_ERROR
_add(_cause, "communicator_aborted", "nccl communicator was aborted", role=Role.WRAPPER)
_add(
    _cause,
    "nccl_unspecified",
    r"nccl(?:system|unhandledcuda|internal)error",
    r"[nr]ccl (?:error|failure|operation).{0,200}(?:unhandled (?:system|cuda) error|internal error)",
    role=Role.UNSPECIFIC,
)
_add(
    _cause,
    "cuda_unspecified",
    r"(?:cuda|\bhip) error: ",
    r"(?:cublas|cudnn|hipblas)_status_\w",
    r"miopenstatus\w",
    "dnn library initialization failed",
    "graph execution error",
    role=Role.UNSPECIFIC,
    needs_exception=True,
)
_add(
    _cause,
    "worker_died",
    "childfailederror",
    "terminate called after throwing",
    "processraisedexception",
    "calledprocesserror",
    "brokenprocesspool",
    r"raytaskerror|rayactorerror|actordiederror|actorunavailableerror|workercrashederror|trainingfailederror",
    "localrayletdiederror|ownerdiederror",
    r"runtimeerror: (?:worker failed with error '|executor failed\.)",
    r"engine (?:core initialization failed|process failed to start)",
    r"engine(?:core)? (?:encountered an issue|loop has died)",
    r"enginedeaderror|workerproc (?:initialization failed|failed to start)|background loop has errored",
    r"caught \w{1,60} in (?:dataloader worker process|replica|pin memory thread)",
    r"dataloader worker \(pid.{0,60}(?:exited unexpectedly|is killed by signal)",
    r"^(?:[\w.]{1,60}\.)?(?:keyboardinterrupt|cancellederror|systemexit|eoferror$|brokenpipeerror)",
    role=Role.WRAPPER,
    needs_exception=True,
)
_add(_cause, "jvm_heap", r"java\.lang\.outofmemoryerror: (?:java heap space|gc overhead limit)", needs_exception=True)
_add(_cause, "missing_module", "^modulenotfounderror", needs_exception=True)
_add(
    _cause, "invalid_arguments", r"^[\w.-]{1,80}: error: (?:unrecognized arguments|the following arguments|argument -)"
)
_add(_cause, "missing_script", r"^\S{0,200}python[\d.]{0,5}: can't open file ")
_add(_cause, "missing_file", "^filenotfounderror", needs_exception=True)
_add(_cause, "permission_denied", "^permissionerror", needs_exception=True)

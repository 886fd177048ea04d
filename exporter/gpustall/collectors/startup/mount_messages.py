"""Recognises why a volume or a DRA device cannot be provided to a pod."""

from gpustall.collectors.startup import causes
from gpustall.collectors.startup.errors import (
    DISK_FULL,
    Attribution,
    compile_rule,
)

_SECRET, _CONFIGMAP = (causes.SECRET_MISSING, Attribution.NEVER), (causes.CONFIGMAP_MISSING, Attribution.NEVER)
REFERENCE_RULES = (
    compile_rule(r'(?<![\w.-])secrets? "([^"\s]+)" not found', *_SECRET, "Secret {name} does not exist"),
    compile_rule(r'(?<![\w.-])configmaps? "([^"\s]+)" not found', *_CONFIGMAP, "ConfigMap {name} does not exist"),
    compile_rule(r"couldn't find key (\S+ in Secret \S+)", *_SECRET, "there is no key {name}", "key"),
    compile_rule(r"couldn't find key (\S+ in ConfigMap \S+)", *_CONFIGMAP, "there is no key {name}", "key"),
    compile_rule(r"non-existent secret key: ?(\S*)", *_SECRET, "a mounted Secret has no key {name}", "key"),
    compile_rule(r"non-existent config key: ?(\S*)", *_CONFIGMAP, "a mounted ConfigMap has no key {name}", "key"),
)

_MOUNT, _ATTACH = causes.VOLUME_MOUNT_FAILED, causes.VOLUME_ATTACH_FAILED
_IN_USE = compile_rule(
    r"Multi-Attach|Waiting for detach for volume|"
    r"already (?:exclusively )?attached to|VolumeInUse|RESOURCE_IN_USE_BY_ANOTHER|already being used by"
    r"|ReadWriteOncePod.{0,80}in use",
    causes.VOLUME_IN_USE_ELSEWHERE,
    Attribution.NEVER,
    "volume {name} is still in use elsewhere",
)
_IAM_REFUSAL = (
    r"code = (?:PermissionDenied|Unauthenticated)|AccessDenied|UnauthorizedOperation|not authorized to perform"
    r"|Authorization(?:Failed|Failure|PermissionMismatch)|(?:error|received|status ?code)[ :=]{1,3}40[13]\b"
    r"|403 Forbidden|Workload Identity|No signing credentials"
)
ATTACH_RULES = (
    _IN_USE,
    compile_rule(
        r"attachment ?limit|maximum number of (?:data disks|volumes)|max(?:imum)?[ _](?:attached|persistent_disks)",
        _ATTACH,
        Attribution.USUALLY,
        "volume {name} cannot be attached, because the node has reached its attachment limit",
        "limit",
    ),
    compile_rule(
        rf"^(?!.*(?:quota|rate ?limit)).*(?:{_IAM_REFUSAL})",
        _ATTACH,
        Attribution.NEVER,
        "the cloud refuses the CSI controller permission to attach volume {name}",
        "iam",
    ),
    # One controller serves every node, so its timeout does not indicate a fault of this node.
    compile_rule(
        r"external-attacher",
        _ATTACH,
        Attribution.NEVER,
        "the CSI controller does not attach volume {name}",
        "controller",
    ),
    compile_rule("", _ATTACH, Attribution.IF_SHARED, "volume {name} cannot be attached"),
)
MOUNT_RULES = (
    *REFERENCE_RULES,
    _IN_USE,
    compile_rule(
        r"driver name (\S+) not found in the list of registered CSI drivers",
        _MOUNT,
        Attribution.USUALLY,
        "CSI driver {name} is not registered on the node",
        "driver",
    ),
    compile_rule(
        r"csi\.sock.{0,80}(?:connection refused|no such file)|bad option; for several filesystems"
        r"|unknown filesystem type|(?:lustre|fuse|nfs).{0,400}failed: No such device(?! or address)",
        _MOUNT,
        Attribution.USUALLY,
        "the node's CSI plugin or file system client for volume {name} is missing or down",
        "driver",
    ),
    compile_rule(
        r"hostPath type check failed: (\S+)",
        _MOUNT,
        Attribution.IF_RUNS_ELSEWHERE,
        "hostPath {name} is missing on the node, or has the wrong type",
        "host_path",
    ),
    compile_rule(r"/var/lib/kubelet/pods/\S+ no space left on device", *DISK_FULL.error[:3]),
    compile_rule(
        r"failed to sync (?:secret|configmap) cache",
        _MOUNT,
        Attribution.IF_SHARED,
        "the kubelet cannot read the content of volume {name} from the API server",
        "api",
    ),
    compile_rule(_IAM_REFUSAL, _MOUNT, Attribution.NEVER, "the storage service refuses access to volume {name}", "iam"),
    compile_rule(
        r"access denied by server|mount error\(13\)",
        _MOUNT,
        Attribution.NEVER,
        "the file server refuses access to volume {name}",
        "export",
    ),
    compile_rule(r"WaitForAttach failed", _ATTACH, Attribution.IF_SHARED, "volume {name} does not appear on the node"),
    compile_rule(
        r"deadline ?exceeded|timed out|timeout (?:expired|waiting)",
        _MOUNT,
        Attribution.IF_SHARED,
        "mounting volume {name} times out",
        "timeout",
    ),
    compile_rule(
        r"not ?found|does(?: not|n't) exist|no such file",
        _MOUNT,
        Attribution.NEVER,
        "volume {name} cannot be mounted",
        "source",
    ),
    compile_rule(r"denied", _MOUNT, Attribution.NEVER, "volume {name} cannot be mounted"),
    compile_rule("", _MOUNT, Attribution.IF_SHARED, "volume {name} cannot be mounted", "other"),
)
DRA_RULES = (
    compile_rule(
        r"DRA driver (\S+) is not registered|plugin name (\S+) not found in the list of registered DRA",
        causes.DRA_PREPARE_FAILED,
        Attribution.USUALLY,
        "DRA driver {name} is not registered on the node",
        "driver",
    ),
    compile_rule(
        r"fetch ResourceClaim.{0,600}could not find the requested resource",
        causes.DRA_PREPARE_FAILED,
        Attribution.USUALLY,
        "the kubelet requests the ResourceClaim in an API version that the API server does not serve",
        "version",
    ),
    compile_rule(
        r'fetch ResourceClaim.{0,600}" not found|not allowed to use ResourceClaim',
        causes.DRA_PREPARE_FAILED,
        Attribution.NEVER,
        "the pod's ResourceClaim no longer exists, or is no longer reserved for it",
        "claim",
    ),
    compile_rule(
        r"fetch ResourceClaim",
        causes.DRA_PREPARE_FAILED,
        Attribution.USUALLY,
        "the kubelet cannot read the pod's ResourceClaim from the API server",
        "api",
    ),
    compile_rule(
        r"MPS control daemon",
        causes.DRA_PREPARE_FAILED,
        Attribution.IF_RUNS_ELSEWHERE,
        "the MPS control daemon that the DRA driver creates for the claim is not ready",
        "mps",
    ),
    compile_rule(
        r"\.sock.{0,80}(?:connection refused|no such file)",
        causes.DRA_PREPARE_FAILED,
        Attribution.USUALLY,
        "the DRA driver does not answer on the node",
        "driver",
    ),
    compile_rule(
        "",
        causes.DRA_PREPARE_FAILED,
        Attribution.IF_RUNS_ELSEWHERE,
        "the DRA driver cannot prepare the pod's devices",
    ),
)

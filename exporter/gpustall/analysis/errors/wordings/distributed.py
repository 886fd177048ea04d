"""Errors between ranks, from NCCL, gloo, c10d, torchrun and JAX's coordination service."""

from gpustall.analysis.errors.signatures import Role, Signatures
from gpustall.domain.process_errors import ErrorCause

SIGNATURES = Signatures()
_add = SIGNATURES.add

_cause = ErrorCause.NCCL_CONFIG_ERROR
_add(_cause, "duplicate_gpu", "duplicate gpu detected", "multiple ranks are using the same gpu")
_add(
    _cause,
    "no_interface",
    "no socket interface found",
    "no usable listening interface found",
    r"nccl warn.{0,20}no interface found",
    r"gloo.{0,200}unable to find (?:interface|address) for",
)
_add(
    _cause,
    "locked_memory",
    r"call to ibv_(?:reg_mr\w{0,10}|create_cq|create_qp) failed.{0,30}cannot allocate memory",
)
_add(
    _cause,
    "nvlink_sharp",
    "failed to bind nvlink sharp",
    r"nvls\.cc:\d{1,5} (?:\(\w{1,60}\) )?nccl warn cuda failure (?:1|401) ",
)
_add(_cause, "network_plugin", r"error: network \w{1,20} not found", "failed to initialize any net plugin")
_add(_cause, "multi_node_nvlink", r"mnnvl \(cliquesize \d{1,6}\) is available but not (?:working|supported)")
_add(_cause, "nccl_version_mismatch", "mismatched nccl version detected")
_add(_cause, "peer_access", r"(?:failure|error).{0,10}peer access is not supported between these two devices")

_cause = ErrorCause.NCCL_NETWORK_ERROR
# Status 12 (retries exceeded) and 5 (flushed) are also what a rank sees when its peer has exited.
_add(
    _cause,
    "infiniband_retries",
    r"got completion.{0,100}(?:error |status=)(?:12|5|ibv_wc_retry_exc_err|ibv_wc_wr_flush_err)\b",
    role=Role.SECONDARY,
)
_add(
    _cause,
    "infiniband",
    r"net/ib(?:\w|/gin)? ?: ?got completion",
    r"net/ib ?:.{0,60}(?:got async event ?: (?:port error|local catastrophic)|async fatal event)",
    r"call to ibv_\w{1,24} failed",
    r"net/ofi.{0,40}request.{0,60}completed with error",
)
_SOCKET_CALL = (
    r"(?:socket(?:startconnect|pollconnect|progress\w{0,3})"
    r"|call to (?:recv|send|connect)|warn connect to|net ?: connect)"
)
_add(
    _cause,
    "socket",
    _SOCKET_CALL + r".{0,160}(?:timed out|no route to host|network is unreachable"
    "|software caused connection abort|exceeded timeouts)",
)

_cause = ErrorCause.RENDEZVOUS_FAILED
_add(
    _cause,
    "address_in_use",
    "server socket has failed to (?:listen|bind)",
    r"(?:runtimeerror|distnetworkerror):.{0,200}address already in use",
)
_add(_cause, "missing_variable", r"error initializing torch\.distributed using \w{1,5}:// rendezvous")
_add(
    _cause,
    "peers_missing",
    r"waiting for clients\. \d{1,6}/\d{1,6} clients joined",
    "rendezvoustimeouterror",
    "timed out initializing process group in store based barrier",
    r"barrier timed out.{0,40}pjrt_client_connect",
    r"deadline_exceeded.{0,600}(?:registertask|connect\(\) timed out)",
    role=Role.SECONDARY,
)
_add(
    _cause,
    "store_unreachable",
    "client socket has (?:timed out|failed to connect to any)",
    "rendezvousconnectionerror",
    r"connect\(\) timed out\. original timeout",
    "connectfullmesh failed",
    "distnetworkerror: connection refused",
    "valueerror: host not found: ",
    role=Role.SECONDARY,
)

_cause = ErrorCause.COLLECTIVE_TIMEOUT
_add(
    _cause,
    "timeout",
    "watchdog caught collective operation timeout",
    r"worknccl\(.{0,200}ran for \d{1,12} milliseconds before timing out",
    r"timed out waiting \d{1,12}ms for (?:recv|send) operation",
    r"failed to pass monitoredbarrier",
    r"barrier timed out",
    "timeout at nccl work",
    "nccl timeout in: ",
    r"termination timeout for `.{0,1500}seconds exceeded",
    role=Role.SECONDARY,
)
_add(
    _cause,
    "peer_timeout",
    r"received a (?:global )?dump signal.{0,60}from +rank \d",
    "received a global timeout from another rank",
    role=Role.SECONDARY,
)
_add(_cause, "watchdog_stuck", r"watchdog got stuck for \d", "heartbeat monitor timed out!", role=Role.SECONDARY)

_add(
    ErrorCause.RENDEZVOUS_FAILED,
    "store_timeout",
    "is setting up nccl communicator and retrieving nccluniqueid",
    r"(?:diststoreerror|runtimeerror): (?:socket timeout|wait timeout after)",
    "rendezvous(?:closed|state)error",
    role=Role.SECONDARY,
)
_add(
    ErrorCause.NCCL_NETWORK_ERROR,
    "peer_closed",
    "connection closed by (?:remote )?peer",
    r"gloo.{0,200}(?:connection reset by peer|broken pipe|socket closed|read error|connection refused)",
    _SOCKET_CALL + r".{0,160}(?:connection refused|connection reset by peer|broken pipe|exceeded retries)",
    "remote process exited or there was a network error",
    "ncclremoteerror",
    r"distnetworkerror: (?:connection reset|broken pipe|failed to recv)",
    # c10d's store, before it had its own exception types. Python's sockets raise OSError, with an errno.
    r"^runtimeerror: (?:connection reset by peer|broken pipe)(?:$|\n)",
    "jax distributed service detected fatal errors",
    "the coordinator detected missing heartbeats",
    r"task /job:.{0,60}heartbeat timeout",
    "tasks are unhealthy \\(stopped sending heartbeats\\)",
    role=Role.SECONDARY,
)
# The watchdog logs these beside the line that has the reason, which a short tail can lack.
_add(
    ErrorCause.COLLECTIVE_TIMEOUT,
    "watchdog_abort",
    "some nccl operations have failed or timed out",
    r"\(either an error or timeout\) detected by watchdog",
    role=Role.UNSPECIFIC,
)

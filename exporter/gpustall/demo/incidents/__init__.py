"""The incidents of the simulated cluster, one module each."""

from gpustall.demo.incidents.activity import HungTrainingJob, IdleNotebook
from gpustall.demo.incidents.admission import NodeRejectsAllPods
from gpustall.demo.incidents.base import Incident
from gpustall.demo.incidents.capacity import LostGpu
from gpustall.demo.incidents.creation import QuotaTooSmall
from gpustall.demo.incidents.failure import JobOutOfMemory, RankOutOfGpuMemory
from gpustall.demo.incidents.keda import SilentAutoscaler
from gpustall.demo.incidents.kueue import BlockedKueueQueue
from gpustall.demo.incidents.provisioning import NodeLaunchFails
from gpustall.demo.incidents.scale_in import ScaleInKillsBusyPods
from gpustall.demo.incidents.scheduling import UnmatchedNodeSelector
from gpustall.demo.incidents.slurm_queue import SlurmJobsWaitForALostGpu
from gpustall.demo.incidents.startup import GangMemberCannotStart
from gpustall.demo.incidents.volcano import StuckGang

INCIDENTS: tuple[type[Incident], ...] = (
    SilentAutoscaler,
    NodeRejectsAllPods,
    UnmatchedNodeSelector,
    ScaleInKillsBusyPods,
    StuckGang,
    BlockedKueueQueue,
    LostGpu,
    GangMemberCannotStart,
    QuotaTooSmall,
    NodeLaunchFails,
    SlurmJobsWaitForALostGpu,
    JobOutOfMemory,
    RankOutOfGpuMemory,
    HungTrainingJob,
    IdleNotebook,
)

"""The base class of the simulated incidents."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from gpustall.demo.cluster import SimulatedCluster
from gpustall.demo.cluster_state import Object

# Each incident's timestamps are backdated by this much, so that the demo need not wait for grace periods.
AGE_SECONDS = 25 * 60


class Incident(ABC):
    title: str

    def __init__(self, cluster: SimulatedCluster) -> None:
        self.cluster = cluster

    @abstractmethod
    def simulate_failure(self) -> Iterable[Object]:
        """Returns the objects of the active incident.

        This method and `simulate_recovery` also set any simulated state that is not a Kubernetes object.
        """

    @abstractmethod
    def simulate_recovery(self) -> Iterable[Object]: ...

    def simulate_tick(self) -> None:  # noqa: B027
        """Advances the incident by one second. Called only while the incident is active."""

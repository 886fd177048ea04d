"""The probe's series. All are from the last probe, and all are absent while it is paused."""

from gpustall.collectors.nvml.result import STATUSES
from gpustall.core.metrics import Metrics

METRICS = Metrics()

INIT_SUCCESS = METRICS.gauge("gpustall_nvml_init_success", "1 if the last probe initialised NVML, otherwise 0.", "node")
INIT_STATUS = METRICS.gauge(
    "gpustall_nvml_init_status",
    f"1, with the result of the last NVML initialisation: {', '.join(STATUSES)}.",
    "node",
    "status",
)
HEALTHY = METRICS.gauge("gpustall_nvml_healthy", "1 if the last probe found GPUs and no fault, otherwise 0.", "node")
PROBLEM = METRICS.gauge(
    "gpustall_nvml_problem",
    "1 for each cause that the probe finds, with the most severe status.",
    "node",
    "cause",
    "status",
)
DRIVER_INFO = METRICS.gauge("gpustall_nvml_driver_info", "Always 1, with the driver version.", "node", "version")
DEVICES = METRICS.gauge("gpustall_nvml_devices", "GPUs that NVML counts. Absent if the count failed.", "node")
DEVICE_ERROR = METRICS.gauge(
    "gpustall_nvml_device_error",
    "1 for each fault of a GPU. The label gpu is NVML's index. It, uuid and pci_bus_id are empty where unknown.",
    "node",
    "gpu",
    "status",
    "uuid",
    "pci_bus_id",
)
DURATION = METRICS.gauge("gpustall_nvml_probe_duration_seconds", "How long the last probe took.", "node")

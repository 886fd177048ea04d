"""The GPUs of the instance types of AWS, Azure and Google Cloud."""

import functools
import re

INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
GPU_INSTANCE_TYPE = re.compile(
    r"(?:p[2-6]|gr?[3-7])[a-z0-9-]*\.(?:\d*xlarge|metal)|Standard_N[CD]|(?:a[234]x?|g[24])-[a-z]+(?:gpu-|-\d+\Z)"
)

# Google Cloud's A series has the count in the name, as in a3-highgpu-8g.
_COUNT_IN_NAME = re.compile(r"a[234]x?-[a-z]+gpu-(\d{1,2})g(?:-[a-z]+)?")
_PATTERNS_BY_COUNT = {
    8: r"p3\.16xlarge|p(?:3dn|4de?)\.24xlarge|(?:p5(?:en?)?|p6-b[23]00|g5|g6e?|g7e)\.48xlarge|g4dn\.metal"
    r"|Standard_ND(?:40rs_v2|96\w+)|g2-standard-96|g4-standard-384",
    4: r"p3\.8xlarge|g4ad\.16xlarge|(?:g4dn|g5|g6e?)\.(?:12|24)xlarge|g7e\.24xlarge"
    r"|Standard_NC(?:24r?s_v3|64as_T4_v3|96ads_A100_v4)|g2-standard-48|g4-standard-192",
    2: r"g4ad\.8xlarge|g5g\.(?:16xlarge|metal)|g7e\.12xlarge"
    r"|Standard_NC(?:12s_v3|32ads_A10_v4|48ads_A100_v4|80adis_H100_v5)|g2-standard-24|g4-standard-96",
    1: r"p3\.2xlarge|p5\.4xlarge|(?:g4ad|g4dn|g5g?|gr?6|g6e|g7e)\.(?:[248]|16)?xlarge"
    r"|Standard_NC(?:6s_v3|(?:4|8|16)as_T4_v3|24ads_A100_v4|C?40ads_H100_v5)"
    r"|g2-standard-(?:4|8|12|16|32)|g4-standard-48",
}


@functools.lru_cache(maxsize=1024)
def count_instance_gpus(instance_type: str) -> int:
    """Returns the number of GPUs of `instance_type`, or 0 if it is unknown."""
    if match := _COUNT_IN_NAME.fullmatch(instance_type):
        return int(match[1])
    return next((count for count, pattern in _PATTERNS_BY_COUNT.items() if re.fullmatch(pattern, instance_type)), 0)

"""Turns a monitor into a scrape configuration, as the Prometheus Operator does. The operator itself does not run."""

import json
import re

_RENAMED = {"relabelings": "relabel_configs", "metricRelabelings": "metric_relabel_configs"}
_IGNORED_KEYS = ("port", "interval", "scrapeTimeout")


def _to_snake_case(key):
    return re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", key)


class Discovery:
    """The pods that a ServiceMonitor or PodMonitor finds, with the target labels that the operator gives them."""

    def __init__(self, monitor, file):
        (self._endpoint,) = monitor["spec"].get("endpoints") or monitor["spec"]["podMetricsEndpoints"]
        self._metadata = monitor["metadata"]
        self._is_service_monitor = monitor["kind"] == "ServiceMonitor"
        self._file = file
        self.set_pods()

    def build_scrape_config(self):
        config = {"job_name": self._file.stem, "file_sd_configs": [{"files": [str(self._file)]}]}
        for key, value in self._endpoint.items():
            if key in _RENAMED:
                config[_RENAMED[key]] = [{_to_snake_case(name): text for name, text in rule.items()} for rule in value]
            elif key not in _IGNORED_KEYS:
                config[_to_snake_case(key)] = value
        return config

    def set_pods(self, *servers, node="node-of-the-pod"):
        name, namespace = self._metadata["name"], self._metadata["namespace"]
        labels = {"namespace": namespace, "container": "main", "endpoint": self._endpoint["port"]}
        labels |= {"job": name, "service": name} if self._is_service_monitor else {"job": f"{namespace}/{name}"}
        labels["__meta_kubernetes_pod_node_name"] = node
        groups = [
            {"targets": [server.address], "labels": {**labels, "pod": f"{name}-{server.port}"}} for server in servers
        ]
        temporary_file = self._file.with_suffix(".draft")
        temporary_file.write_text(json.dumps(groups))
        temporary_file.replace(self._file)

"""Settings of the KEDA collector."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpustall.core.http import TokenFile
from gpustall.core.options import COUNT, DURATION, NAMESPACE, PATH, URL, SettingsError, ValueType, declare_option
from gpustall.core.poller import PollSchedule
from gpustall.core.prometheus import get_token_file
from gpustall.core.prometheus_settings import PrometheusSettings, validate_server_url


class Operator(NamedTuple):
    """The Deployment that runs the KEDA operator."""

    namespace: str
    deployment: str


class QueryServer(NamedTuple):
    """The Prometheus on which trigger queries are run."""

    url: str
    token: TokenFile | None
    ca_file: Path | None


def _parse_operator(text: str) -> Operator:
    namespace, _, deployment = text.partition("/")
    if not re.fullmatch(r"[a-z0-9][-.a-z0-9]{0,252}", deployment):
        raise ValueError(f"{text!r} is not a namespace and a Deployment, like keda/keda-operator")
    return Operator(NAMESPACE.parse(namespace), deployment)


def _parse_rate(text: str) -> int:
    rate: int = COUNT.parse(text)
    if not rate:
        raise ValueError(f"the rate must be above zero, not {text!r}")
    return rate


@dataclass(frozen=True)
class KedaSettings:
    prometheus_url: str | None = declare_option(
        "keda.prometheus-url",
        URL,
        "URL of the Prometheus that triggers use. gpustall runs their queries there to check them. "
        "The default is --prometheus.url, with its token and CA files.",
    )
    prometheus_addresses: tuple[str, ...] = declare_option(
        "keda.prometheus-address",
        URL,
        "Another serverAddress that triggers use for that Prometheus. gpustall never connects to it.",
        repeated=True,
    )
    prometheus_token_file: Path | None = declare_option(
        "keda.prometheus-token-file", PATH, "File with a bearer token for that Prometheus, reread for each query."
    )
    prometheus_ca_file: Path | None = declare_option(
        "keda.prometheus-ca-file", PATH, "CA bundle (PEM) that verifies that Prometheus's certificate."
    )
    interval: float = declare_option(
        "keda.interval",
        DURATION,
        "How often to probe each target and run each query. Failing ones are checked three times as often.",
        default="30s",
    )
    rate: int = declare_option(
        "keda.requests-per-second",
        ValueType("NUMBER", _parse_rate),
        "Maximum requests per second for target probes, and separately for Prometheus queries.",
        default="8",
    )
    timeout: float = declare_option("keda.timeout", DURATION, "Timeout for one probe or query.", default="10s")
    max_age: float = declare_option(
        "keda.max-age",
        DURATION,
        "How long the result of a probe or query stays valid. It is at least three rounds of checks.",
        default="2m",
    )
    grace: float = declare_option(
        "keda.grace",
        DURATION,
        "How long a state that can clear, such as a failing HPA or an active scaler at 0, must last to be confirmed.",
        default="1m",
    )
    look_timeout: float = declare_option(
        "keda.look-timeout",
        DURATION,
        "Time limit for all probes and queries in a doctor run. The rest are reported as unchecked.",
        default="30s",
    )
    operator: Operator | None = declare_option(
        "keda.operator",
        ValueType("NAMESPACE/NAME", _parse_operator),
        "The KEDA operator's Deployment, for remedies. By default it is found from pods, or is keda/keda-operator.",
    )

    @property
    def schedule(self) -> PollSchedule:
        return PollSchedule(self.interval, self.rate, self.max_age, self.look_timeout, "--keda.look-timeout")

    def find_query_server(self, shared: PrometheusSettings) -> QueryServer | None:
        """Returns the server for trigger queries, or None if none is set. Raises SettingsError for conflicting values.

        The credentials of --prometheus.url are never sent to another URL.
        """
        url = self.prometheus_url or shared.url
        if url is None:
            if self.prometheus_addresses or self.prometheus_token_file or self.prometheus_ca_file:
                raise SettingsError(
                    "--keda.prometheus-address, -token-file and -ca-file need --keda.prometheus-url or --prometheus.url"
                )
            return None
        is_shared, token = url == shared.url, None
        if self.prometheus_token_file:
            token = TokenFile(self.prometheus_token_file, "--keda.prometheus-token-file")
        elif is_shared:
            token = get_token_file(shared)
        validate_server_url(url, "--keda.prometheus-url", token.flag if token else "")
        return QueryServer(url, token, self.prometheus_ca_file or (shared.ca_file if is_shared else None))

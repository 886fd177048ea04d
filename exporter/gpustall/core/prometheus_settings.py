"""The Prometheus that collectors read other exporters' series from."""

import re
from dataclasses import dataclass
from pathlib import Path

from gpustall.core.options import DURATION, PATH, URL, SettingsError, declare_option
from gpustall.core.redaction import redact_credentials


@dataclass(frozen=True)
class PrometheusSettings:
    url: str | None = declare_option(
        "prometheus.url", URL, "URL of the Prometheus that has the GPUs' metrics, like http://host:9090."
    )
    token_file: Path | None = declare_option(
        "prometheus.token-file", PATH, "File with a bearer token for that Prometheus, reread for each query."
    )
    ca_file: Path | None = declare_option(
        "prometheus.ca-file", PATH, "CA bundle (PEM) that verifies that Prometheus's certificate."
    )
    timeout: float = declare_option("prometheus.timeout", DURATION, "Timeout for one query.", default="30s")

    def __post_init__(self) -> None:
        if self.url is None and (self.token_file or self.ca_file):
            raise SettingsError("--prometheus.token-file and --prometheus.ca-file need --prometheus.url")
        if self.url is not None:
            validate_server_url(self.url, "--prometheus.url", "--prometheus.token-file" if self.token_file else "")


def validate_server_url(url: str, url_flag: str, token_flag: str) -> None:
    """Raises SettingsError if `url` cannot be queried. `token_flag` is empty unless a token file is set."""
    if re.search("[?#]", url):
        raise SettingsError(f"{url_flag} is the server's base URL, with no ? or # in it")
    if token_flag and redact_credentials(url) != url:
        raise SettingsError(f"give {token_flag} or a password in {url_flag}, not both")

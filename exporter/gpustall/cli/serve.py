"""`gpustall serve`."""

import logging

from gpustall.cli.cluster import CLUSTER_GROUPS, build_collectors, list_configured_collectors
from gpustall.cli.server import run_exporter, run_until_stopped
from gpustall.cli.settings import SettingsCommand
from gpustall.core.options import Settings
from gpustall.engine.readers import follow_sources
from gpustall.engine.runner import Monitor
from gpustall.kube.credentials import find_credentials
from gpustall.kube.settings import KubeSettings
from gpustall.web.server import Server
from gpustall.web.settings import SERVE_PORT, WebSettings

log = logging.getLogger(__name__)


def run_serve(settings: Settings) -> None:
    """Run the exporter and the status page for a cluster.

    Each collector runs if its source is configured.
    """
    credentials = find_credentials(settings.get_group(KubeSettings))
    types = list_configured_collectors(settings, has_kubernetes=credentials is not None)
    monitor = Monitor(*build_collectors(types, settings), settings)
    server = Server(monitor, settings.get_group(WebSettings), SERVE_PORT)
    if credentials:
        log.info("gpustall reads %s", credentials.cluster_description)
    run_until_stopped(run_exporter(server, monitor, settings, follow_sources(monitor, credentials, settings)))


command = SettingsCommand("serve", run_serve, [WebSettings, *CLUSTER_GROUPS])

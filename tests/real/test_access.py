"""The real Prometheus, scraping through TLS, a client certificate and basic authentication."""

import yaml

from tests.servers.gpustall import Gpustall
from tests.servers.prometheus import Prometheus
from tests.support.certificates import CertificateAuthority, hash_password
from tests.support.polling import wait_until


def test_only_a_scrape_with_both_credentials_gets_in_and_it_survives_rotation(start, tmp_path):
    authority, new_authority = CertificateAuthority(), CertificateAuthority()
    authority.write(tmp_path, "server", "127.0.0.1")
    authority.write(tmp_path, "prometheus", "prometheus.example")
    authority.write(tmp_path, "other", "other.example")
    (tmp_path / "both-cas.crt").write_text(authority.pem + new_authority.pem)
    tls = {
        "cert_file": "server.crt",
        "key_file": "server.key",
        "client_ca_file": "prometheus-ca.crt",
        "client_auth_type": "RequireAndVerifyClientCert",
        "client_allowed_sans": ["prometheus.example"],
    }
    config = tmp_path / "web.yaml"
    config.write_text(
        yaml.safe_dump({"tls_server_config": tls, "basic_auth_users": {"prom": hash_password("hunter2")}})
    )
    gpustall = start(
        Gpustall("node", f"--web.config.file={config}", tls=authority.create_client_context("prometheus.example"))
    )

    def make_job(name, client="prometheus", password="hunter2", ca="both-cas.crt"):
        files = {"ca_file": ca} | ({"cert_file": f"{client}.crt", "key_file": f"{client}.key"} if client else {})
        return {
            "job_name": name,
            "scheme": "https",
            "tls_config": {key: str(tmp_path / file) for key, file in files.items()},
            "basic_auth": {"username": "prom", "password": password},
            "static_configs": [{"targets": [gpustall.address]}],
        }

    jobs = [
        make_job("allowed"),
        make_job("old-ca", ca="prometheus-ca.crt"),
        make_job("wrong-password", password="guess"),
        make_job("wrong-name", client="other"),
        make_job("no-certificate", client=None),
    ]
    prometheus = start(Prometheus(scrape_configs=jobs))

    def fetch_scrape_error(name):
        return "".join(target["lastError"] for target in prometheus.fetch_targets() if target["labels"]["job"] == name)

    def query_jobs(expression):
        return {labels["job"] for labels, _ in prometheus.query(expression)}

    wait_until(lambda: query_jobs("gpustall_build_info") == {"allowed", "old-ca"})
    wait_until(lambda: "401" in fetch_scrape_error("wrong-password") and "403" in fetch_scrape_error("wrong-name"))
    wait_until(lambda: fetch_scrape_error("no-certificate"))
    assert query_jobs("count_over_time(gpustall_build_info[1h])") == {"allowed", "old-ca"}

    new_authority.write(tmp_path, "server", "127.0.0.1")

    wait_until(lambda: "unknown authority" in fetch_scrape_error("old-ca"))
    rotated_at = prometheus.query_value("time()")
    wait_until(lambda: prometheus.query_value(f'timestamp(gpustall_build_info{{job="allowed"}}) > {rotated_at}'))
    assert gpustall.stop() == 0
    assert "hunter2" not in gpustall.read_log()
    assert "Traceback" not in gpustall.read_log()

"""Kubernetes, etcd, Helm and MariaDB's client library from conda-forge."""

import asyncio
import tempfile

lazy import rattler  # slow to import, and every test run imports this module

from tests.programs.directory import FetchError, PackageSource


class CondaForge(PackageSource):
    name = "conda-forge"
    packages = (
        "kubernetes-server 1.34.*",
        "kubernetes-node 1.34.*",
        "kubernetes-client 1.34.*",
        "etcd",
        "kubernetes-helm",
    )

    def install(self):
        with tempfile.TemporaryDirectory(dir=self.directory) as cache:
            try:
                asyncio.run(self._install(cache))
            except Exception as error:  # rattler's errors share no base class
                raise FetchError(str(error)) from error

    async def _install(self, cache):
        records = await rattler.solve(
            [CondaForge.name],
            list(self.packages),
            gateway=rattler.Gateway(cache_dir=cache),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, self.directory, cache_dir=cache, show_progress=False)


class MariadbConnector(CondaForge):
    """With Debian's 3.4.10, every query of slurmdbd fails with error 5027: a limit of 0 columns."""

    name = "mariadb-connector"
    packages = ("mariadb-connector-c 3.4.8.*",)

    @property
    def library(self):
        return self.directory / "lib/mariadb/libmariadb.so.3"

"""The current access rules, which are reloaded when their files change."""

import asyncio
import logging
import ssl
import time
from pathlib import Path
from typing import NamedTuple

from gpustall.core.options import SettingsError
from gpustall.web.access.config import RateLimit, WebConfig, parse_config, read_file
from gpustall.web.access.passwords import PasswordVerifier
from gpustall.web.access.tls import TlsMaterial, build_context, read_material

log = logging.getLogger(__name__)

RELOAD_SECONDS = 1.0


class TokenBucket:
    def __init__(self, limit: RateLimit) -> None:
        self.interval = limit.seconds
        self._burst = limit.burst
        self._tokens = float(limit.burst)
        self._filled_at = time.monotonic()

    def acquire_token(self) -> bool:
        if not self.interval:
            return True
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) / self.interval)
        self._filled_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


class _Files(NamedTuple):
    content: bytes
    config: WebConfig
    tls: TlsMaterial | None


class AccessPolicy:
    """An unusable file raises SettingsError at construction. On reload, it leaves the previous rules in effect."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._files = _Files(b"", WebConfig(), None)
        self._last_error = ""
        self.context: ssl.SSLContext | None = None
        self.passwords: PasswordVerifier | None = None
        self.bucket = TokenBucket(RateLimit())
        try:
            files = self._read_files()
            self._apply_files(files, self._get_tls_context(files))
        except SettingsError as error:
            raise SettingsError(f"--web.config.file {path}: {error}") from None

    @property
    def config(self) -> WebConfig:
        return self._files.config

    async def run_reload_loop(self) -> None:
        while True:
            await asyncio.sleep(RELOAD_SECONDS)
            await self.reload()

    async def reload(self) -> None:
        try:
            files = await asyncio.to_thread(self._read_files)
            if files != self._files:
                # A partly written file can be valid and more permissive, so two reads must be equal.
                await asyncio.sleep(RELOAD_SECONDS / 4)
                if files != await asyncio.to_thread(self._read_files):
                    return
                self._check_reloadable(files)
                self._apply_files(files, await asyncio.to_thread(self._get_tls_context, files))
                log.info("%s: reloaded the configuration", self._path)
            self._last_error = ""
        except SettingsError as error:
            if str(error) != self._last_error:
                self._last_error = str(error)
                log.warning("%s: keeping the last good configuration: %s", self._path, error)

    def _read_files(self) -> _Files:
        content = read_file(self._path)
        config = self.config if content == self._files.content else parse_config(content)
        tls = config.tls_server_config
        return _Files(content, config, read_material(tls, self._path.parent) if tls.is_enabled else None)

    def _check_reloadable(self, files: _Files) -> None:
        if (files.tls is None) != (self.context is None):
            raise SettingsError("switching TLS on or off needs a restart")
        # An emptied file is usually an accident, and must not disable authentication.
        if self.passwords and not files.config.basic_auth_users:
            raise SettingsError("removing the last user needs a restart")

    def _get_tls_context(self, files: _Files) -> ssl.SSLContext | None:
        return build_context(files.tls) if files.tls and files.tls != self._files.tls else self.context

    def _apply_files(self, files: _Files, context: ssl.SSLContext | None) -> None:
        if files.config.basic_auth_users != self.config.basic_auth_users:
            self.passwords = PasswordVerifier(files.config.basic_auth_users)
        if files.config.rate_limit != self.config.rate_limit:
            self.bucket = TokenBucket(files.config.rate_limit)
        self._files, self.context = files, context

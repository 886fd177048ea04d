"""Headless Chromium, with no network access beyond loopback."""

import contextlib

from playwright.async_api import async_playwright

from tests.programs.catalog import require_program

# A name for the loopback address. Browsers treat 127.0.0.1 itself as secure, which a cluster's plain HTTP is not.
INSECURE_HOST = "gpustall.test"
_OFFLINE_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextlib.asynccontextmanager
async def launch_chromium():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=require_program("chromium"), args=_OFFLINE_FLAGS)
        async with browser:
            yield browser

"""Checks basic authentication against bcrypt hashes."""

import asyncio
import base64
import hmac
import secrets
from collections.abc import Mapping

import bcrypt

MAX_CACHED = 256
MAX_WAITING = 64
# bcrypt's input limit. Other implementations truncate a longer password, and this library raises an error.
_BCRYPT_PASSWORD_BYTES = 72


class TooManyAttemptsError(Exception):
    pass


class PasswordVerifier:
    """bcrypt is slow by design, so results are cached, and one comparison runs at a time, off the event loop."""

    def __init__(self, users: Mapping[str, str]) -> None:
        self._hashes = {user.encode(): password_hash.encode() for user, password_hash in users.items()}
        self._secret = secrets.token_bytes(32)
        # One cache for each result, so that wrong passwords never evict Prometheus's entry.
        self._cached: dict[bool, dict[bytes, None]] = {True: {}, False: {}}
        self._lock = asyncio.Lock()
        self._waiting_count = 0

    async def verify_authorization(self, authorization: str) -> bool:
        scheme, _, encoded = authorization.partition(" ")
        try:
            credentials = base64.b64decode(encoded.strip(), validate=True)
        except ValueError:
            return False
        if scheme.lower() != "basic" or b":" not in credentials:
            return False
        key = self._compute_digest(credentials)
        if not self._is_cached(key):
            await self._compare_and_cache(key, credentials)
        return key in self._cached[True]

    async def _compare_and_cache(self, key: bytes, credentials: bytes) -> None:
        if self._waiting_count >= MAX_WAITING:
            raise TooManyAttemptsError
        self._waiting_count += 1
        try:
            async with self._lock:
                if not self._is_cached(key):
                    cache = self._cached[await asyncio.to_thread(self._compare_password, credentials)]
                    cache[key] = None
                    if len(cache) > MAX_CACHED:
                        del cache[next(iter(cache))]
        finally:
            self._waiting_count -= 1

    def _compare_password(self, credentials: bytes) -> bool:
        user, _, password = credentials.partition(b":")
        # An unknown user is compared with a real user's hash, so that timing is the same at any bcrypt cost.
        hashes = list(self._hashes.values())
        dummy_hash = hashes[int.from_bytes(self._compute_digest(user)) % len(hashes)]
        matches = bcrypt.checkpw(password[:_BCRYPT_PASSWORD_BYTES], self._hashes.get(user, dummy_hash))
        return matches and user in self._hashes

    def _is_cached(self, key: bytes) -> bool:
        return any(key in cache for cache in self._cached.values())

    def _compute_digest(self, text: bytes) -> bytes:
        return hmac.digest(self._secret, text, "sha256")

"""Enforces the credential plugin policy of kubectl's preferences file, kuberc.

kubectl ignores a default file that it cannot parse, with a warning. Here that refuses the plugin, since the file may
be meant to deny it.
"""

import os
import shutil
from pathlib import Path
from typing import Any

import msgspec

from gpustall.core.http import MIB
from gpustall.core.secret_files import SecretFileError, read_secret
from gpustall.kube.kubeconfig import KubeconfigError
lazy from gpustall.core import bounded_yaml

MAX_KUBERC_BYTES = MIB
_DEFAULT_PATH = "~/.kube/kuberc"
_API_VERSIONS = tuple(f"kubectl.config.k8s.io/{version}" for version in ("v1", "v1beta1", "v1alpha1"))


class _AllowlistEntry(msgspec.Struct):
    command: str = ""
    # The key in kubectl 1.35.
    name: str = ""


class _Preference(msgspec.Struct, rename="camel"):
    credential_plugin_policy: str = ""
    credential_plugin_allowlist: list[_AllowlistEntry] | None = None


def check_plugin_policy(command: str) -> None:
    """Raises KubeconfigError unless kuberc allows `command`, which is a name to find in PATH or an absolute path."""
    explicit_path = os.environ.get("KUBERC")
    # pathlib raises where a pod's user has no home directory, or may not enter it.
    path = explicit_path or os.path.expanduser(_DEFAULT_PATH)  # noqa: PTH111
    if explicit_path == "off" or not (explicit_path or os.path.lexists(path)):
        return
    try:
        allowlist = _build_allowlist(_read_preference(Path(path)))
    except (SecretFileError, ValueError) as error:
        raise KubeconfigError(f"user.exec was not run, because the kuberc {path} is unusable: {error}") from None
    if allowlist is None:
        return
    # As in client-go, a name and a path match if PATH leads from one to the other. Symbolic links are not followed.
    resolved_command = shutil.which(command)
    if command not in allowlist and not (resolved_command and resolved_command in map(shutil.which, allowlist)):
        reason = "it is not in credentialPluginAllowlist" if allowlist else "credentialPluginPolicy is DenyAll"
        raise KubeconfigError(f"user.exec.command {command} is not allowed by the kuberc {path}: {reason}")


def _read_preference(path: Path) -> _Preference:
    """Returns the first document of `path` that is a Preference of a known version."""
    documents = [document for document in bounded_yaml.load_all(read_secret(path, MAX_KUBERC_BYTES)) if document]
    preference = next(filter(_is_preference, documents), None)
    if documents and preference is None:
        raise ValueError(f"no document has the kind Preference and the apiVersion {_API_VERSIONS[0]}")
    return msgspec.convert(preference or {}, _Preference)


def _is_preference(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and document.get("kind") == "Preference"
        and document.get("apiVersion") in _API_VERSIONS
    )


def _build_allowlist(preference: _Preference) -> list[str] | None:
    """Returns the allowed commands, or None if all are allowed. Raises ValueError for what kubectl rejects."""
    policy, entries = preference.credential_plugin_policy, preference.credential_plugin_allowlist
    if policy not in ("", "AllowAll", "DenyAll", "Allowlist"):
        raise ValueError(f"credentialPluginPolicy is {policy[:40]!r}, and must be AllowAll, DenyAll or Allowlist")
    if policy != "Allowlist":
        if entries is not None:
            raise ValueError("credentialPluginAllowlist needs the credentialPluginPolicy Allowlist")
        return [] if policy == "DenyAll" else None
    if not entries:
        raise ValueError("credentialPluginPolicy is Allowlist, and credentialPluginAllowlist is missing or empty")
    commands = [entry.command or entry.name for entry in entries]
    for index, (entry, command) in enumerate(zip(entries, commands, strict=True)):
        if entry.name not in ("", command):
            raise ValueError(f"credentialPluginAllowlist[{index}] has different values for name and command")
        if command != os.path.normpath(command):
            raise ValueError(f"credentialPluginAllowlist[{index}].command is empty or is not a normalized path")
    return commands

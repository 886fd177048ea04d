"""Writes kubeconfig files."""

import json


def write_kubeconfig(directory, user, server="https://127.0.0.1:1", **cluster):
    path = directory / "config"
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        "clusters": [{"name": "k", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "u", "user": user}],
    }
    path.write_text(json.dumps(config))
    return str(path)

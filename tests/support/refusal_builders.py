"""Builds objects that make the real API server refuse pods."""

from tests.servers.kube_api import make_reference


def make_resource_quota(namespace, hard):
    return {**make_reference("v1", "ResourceQuota", "team", namespace), "spec": {"hard": hard}}


def make_unreachable_webhook(port, namespace_labels):
    """`port` is a loopback port that the test has bound and does not listen on."""
    webhook = {
        "name": "inject.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/inject"},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": namespace_labels},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    configuration = make_reference("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "inject")
    return {**configuration, "webhooks": [webhook]}

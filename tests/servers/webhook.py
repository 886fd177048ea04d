"""A receiver for Alertmanager's notifications."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Webhook:
    def __init__(self):
        self.notifications = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.notifications = self.notifications
        self.url = f"http://127.0.0.1:{self._server.server_port}/"

    def list_alerts(self, status=None):
        """Returns the alerts received, oldest first. `status`, "firing" or "resolved", filters them."""
        received = [alert for notification in self.notifications for alert in notification["alerts"]]
        return [alert for alert in received if status in (None, alert["status"])]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.notifications.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        """Keeps requests out of the tests' output."""

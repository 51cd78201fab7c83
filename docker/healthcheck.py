"""Exits with 0 if the proxy in this container answers. The image has no curl."""

import os
import sys
from http.client import HTTPConnection  # urllib would go through HTTP_PROXY

port = int(os.environ.get("COMPACT_PROXY_PORT") or 8484)
connection = HTTPConnection("127.0.0.1", port, timeout=3)
try:
    connection.request("GET", "/healthz")
    status = connection.getresponse().status
except OSError as error:
    sys.exit(f"nothing answers on port {port}: {error}")
if status != 200:
    sys.exit(f"/healthz answered {status}")

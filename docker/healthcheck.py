"""Exit with 0 if the service in this container is ready."""

import http.client
import os
import ssl
import sys

port = int(os.environ.get("PASSERBY_PORT") or 8000)
connection = http.client.HTTPConnection("127.0.0.1", port, timeout=4)
if os.environ.get("PASSERBY_TLS_CERT"):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # The certificate is for the public name.
    connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=4, context=context)
try:
    connection.request("GET", "/health/ready")
    response = connection.getresponse()
except OSError as error:
    sys.exit(f"not ready: {error}")
sys.exit(0 if response.status == 200 else f"not ready: {response.read().decode()}")

"""Which certificate authorities upstream may be signed by."""

import os
import ssl
import sys

import certifi
import truststore

from proxy.settings import BadSettings


def trusted_authorities() -> ssl.SSLContext:
    """The system's, where a company puts its own; and the public ones, for a system that has none.

    As for the SDK, SSL_CERT_FILE or SSL_CERT_DIR takes the place of both.
    """
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if file or folder:
        try:
            return ssl.create_default_context(cafile=file or None, capath=folder or None)
        except OSError as error:
            raise BadSettings(f"SSL_CERT_FILE {file} cannot be loaded: {error.strerror}") from None
    # On Linux OpenSSL reads the system's store by itself, if it knows where that is. truststore would read it again
    # for each connection, and hold up every stream for 40 ms.
    paths = ssl.get_default_verify_paths()
    finds_store = sys.platform == "linux" and (paths.cafile or paths.capath)
    context = ssl.create_default_context() if finds_store else truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())
    return context

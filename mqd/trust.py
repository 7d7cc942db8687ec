"""Builds every TLS context: those that verify the servers that mqd connects to, and those of its own servers.

A client context always verifies the certificate, also in the single binary on a machine with no CA roots.
"""

import os
import ssl
import sys
from pathlib import Path

# Debian and Arch; Fedora and RHEL; SUSE; others.
_SYSTEM_ROOTS = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def client_context(ca_file: Path | None = None) -> ssl.SSLContext:
    bundle: str | None = getattr(sys, "_MEIPASS", None)
    if ca_file or bundle is None:
        return ssl.create_default_context(cafile=ca_file)
    # The single binary's OpenSSL would look where it was built. A bare server may have no roots at all.
    found = next(filter(os.path.exists, _SYSTEM_ROOTS), f"{bundle}/cacert.pem")
    return ssl.create_default_context(
        cafile=os.environ.get("SSL_CERT_FILE") or found, capath=os.environ.get("SSL_CERT_DIR") or None
    )


def exactly(certificate: str | Path) -> ssl.SSLContext:
    """Trust only this certificate, whatever host it names.

    This is for reaching the daemon on this machine, whose certificate names a public host and not 127.0.0.1.
    """
    context = ssl.create_default_context(cafile=certificate)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def server_context(
    certificate: Path, key: Path | None, in_use: ssl.SSLContext | None = None
) -> ssl.SSLContext:
    """Load a certificate, or raise OSError.

    On a reload, pass the context that is `in_use`. It gets the new certificate only after that has loaded
    well.
    """
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    for target in filter(None, (context, in_use)):
        target.load_cert_chain(certificate, key, password="")
    return context

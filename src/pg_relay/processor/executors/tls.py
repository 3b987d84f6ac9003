"""Whose certificates a webhook's endpoint or a mail server may show."""

import ssl


def verifying_context() -> ssl.SSLContext:
    """Trusts the system's authorities, or those in SSL_CERT_FILE. Reading them takes tens of milliseconds.

    The flags are curl's, on every Python. Python 3.13 made X509_STRICT a default, and that refuses an
    authority from plain `openssl req -x509`, which has no key usage.
    """
    context = ssl.create_default_context()
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context

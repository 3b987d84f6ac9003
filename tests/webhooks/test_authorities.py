"""A private authority made with the openssl command."""

import ssl
import subprocess
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

import pytest

from pg_relay.processor.executors.tls import verifying_context
from tests.webhooks.receiver import Receiver


def test_an_authority_from_plain_openssl_is_trusted_under_python_3_13s_defaults(tmp_path, monkeypatch):
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    (tmp_path / "names").write_text("subjectAltName = IP:127.0.0.1")
    for command in [
        f"req -x509 {new_key} -keyout ca.key -out ca.pem -subj /CN=Private",
        f"req {new_key} -keyout host.key -out host.csr -subj /CN=host",
        "x509 -req -in host.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names -out host.pem",
    ]:
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "host.pem", tmp_path / "host.key")

    def strict_context(create=ssl.create_default_context):
        context = create()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Receiver(serving) as receiver:

        def get(context):
            with build_opener(ProxyHandler({}), HTTPSHandler(context=context)).open(receiver.url) as answer:
                return answer.status

        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            get(strict_context())
        assert get(verifying_context()) == 200

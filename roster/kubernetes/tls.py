"""TLS contexts that follow the rotation of the CA bundle and the client certificate."""

import ssl
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from attrs import define, field

from roster.kubernetes.credentials import ConfigError, Credential, PemSource, read_bytes


class _ClientContext(ssl.SSLContext):
    """Applies `tls-server-name`. httpcore ignores its `sni_hostname` extension in a CONNECT tunnel."""

    server_name = ""

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        if self.server_name:
            kwargs["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **kwargs)


@define
class TlsConfig:
    certificate_authority: PemSource | None = None
    """None selects the system's trust store."""
    server_name: str = ""
    skip_verification: bool = False
    _context: ssl.SSLContext | None = field(default=None, init=False)
    _contents: list[bytes | None] = field(factory=list, init=False, repr=False)

    def get_context(self, credential: Credential) -> ssl.SSLContext:
        """Return the same object until the PEM data changes. Keep it while the new data is invalid."""
        try:
            sources = self.certificate_authority, credential.certificate, credential.key
            contents = [None if source is None else read_bytes(source) for source in sources]
            if self._context is None or contents != self._contents:
                self._context, self._contents = self._create_context(contents[0], credential), contents
        except ConfigError:
            if self._context is None:
                raise
        return self._context

    def _create_context(self, ca_bundle: bytes | None, credential: Credential) -> ssl.SSLContext:
        # Not create_default_context(): its VERIFY_X509_STRICT rejects older cluster CAs that kubectl accepts.
        context = _ClientContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            context.server_name = self.server_name.encode("idna").decode()
        except UnicodeError:
            raise ConfigError(f"tls-server-name {self.server_name!r} is not a host name") from None
        if self.skip_verification:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif ca_bundle is None:
            context.load_default_certs()
        else:
            try:
                context.load_verify_locations(cadata=ca_bundle.decode("ascii", "ignore") or "\n")
            except ssl.SSLError:
                source = self.certificate_authority
                name = source if isinstance(source, Path) else "certificate-authority-data"
                raise ConfigError(f"{name} contains no valid PEM certificate") from None
        if credential.certificate and credential.key:
            try:
                _load_client_certificate(context, credential.certificate, credential.key)
            except OSError as error:
                raise ConfigError(f"cannot load the client certificate and key: {error}") from None
        return context


def _load_client_certificate(context: ssl.SSLContext, certificate: PemSource, key: PemSource) -> None:
    # The empty password keeps OpenSSL from prompting for an encrypted key, which kubectl rejects too.
    if isinstance(certificate, Path) and isinstance(key, Path):
        context.load_cert_chain(certificate, key, password="")
        return
    with TemporaryDirectory() as directory:  # mode 0700; the ssl module loads keys only from files
        path = Path(directory, "client.pem")
        path.write_bytes(read_bytes(certificate) + b"\n" + read_bytes(key))
        context.load_cert_chain(path, password="")

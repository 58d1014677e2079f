"""Finds the scheduler as the CLI does, and connects to it."""

import os
import re
import socket
import ssl
from contextlib import ExitStack
from typing import Any

from berth._errors import Denied, Invalid, Unavailable

_SYSTEM_SOCKET = "/var/lib/berth/berth.sock"
_DIAL_SECONDS = 5
_MAX_CERTIFICATE_BYTES = 65536
_UNKNOWN_AUTHORITY = (19, 20)  # OpenSSL's verdicts.


class SocketMissing(Unavailable):
    """A scheduler that crashes leaves its socket behind. Without one, the cluster is down."""


def _folder(variable: str, in_home: str) -> str:
    return os.environ.get(variable) or f"{os.environ.get('HOME', '')}/{in_home}"


def find_scheduler() -> str:
    if address := os.environ.get("BERTH_ADDRESS"):
        return address
    own = _folder("XDG_STATE_HOME", ".local/state") + "/berth/berth.sock"
    return own if os.geteuid() != 0 and os.path.exists(own) else _SYSTEM_SOCKET


def find_certificate() -> str:
    default = _folder("XDG_CONFIG_HOME", ".config") + "/berth/certificate.pem"
    return os.environ.get("BERTH_CERTIFICATE") or default


def _load_certificate(file: str) -> ssl.SSLContext:
    """The file has a key, its certificate, and that of the one authority to trust."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # A certificate names a role, not a host.
    try:
        with open(file, "rb") as stream:
            text = stream.read(_MAX_CERTIFICATE_BYTES).decode("ascii", "replace")
        found = re.findall("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", text, re.S)
        if len(found) < 2:
            raise OSError("it is not a whole file from 'berth cert'")
        context.load_cert_chain(file, password="")
        context.load_verify_locations(cadata=found[1])
    except (OSError, TypeError) as error:
        raise Denied(
            f"cannot use the certificate {file}: {getattr(error, 'strerror', None) or error}; "
            "an admin issues one with 'berth cert user', and BERTH_CERTIFICATE names it"
        ) from None
    return context


def _tune(connection: socket.socket) -> None:
    """Sends small frames at once, and notices a host that has vanished within a minute."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 5, "TCP_USER_TIMEOUT": 45000}
    for name, value in options.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def is_refusal(error: OSError) -> bool:
    """Whether TLS itself failed, as opposed to the connection under it."""
    is_tls = isinstance(error, ssl.SSLError) and error.errno == ssl.SSL_ERROR_SSL
    return is_tls and "EOF" not in str(error)


class Dialer:
    def __init__(self, address: str, certificate: str | None) -> None:
        self.address = address
        self._tls: ssl.SSLContext | None = None
        if "/" in address or ":" not in address:
            self._path = os.path.abspath(address)
            return
        host, _, port = address.rpartition(":")
        if not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 65536:
            raise Invalid(f"write {address} as HOST:PORT, with a port from 1 to 65535")
        self._peer = (host.removeprefix("[").removesuffix("]") or None, int(port))
        self._tls = _load_certificate(certificate or find_certificate())

    def dial(self) -> socket.socket:
        """Raises Unavailable if another try may work."""
        return self._dial_remotely(self._tls) if self._tls else self._dial_locally()

    def _dial_locally(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            # An address holds only 107 bytes of path, so it goes through the folder's descriptor.
            folder, name = os.path.split(self._path)
            descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
            try:
                connection.settimeout(_DIAL_SECONDS)
                connection.connect(f"/proc/self/fd/{descriptor}/{name}")
            finally:
                os.close(descriptor)
        except OSError as error:
            connection.close()
            raise (SocketMissing if isinstance(error, FileNotFoundError) else Unavailable)(
                f"cannot reach the scheduler at {self.address} ({error.strerror or error}); start "
                "it with 'berth up', or set BERTH_ADDRESS to the cluster's socket or HOST:PORT"
            ) from None
        return connection

    def _dial_remotely(self, tls: ssl.SSLContext) -> socket.socket:
        cannot = f"cannot reach the scheduler at {self.address}"
        with ExitStack() as cleanup:
            try:
                plain = cleanup.enter_context(socket.create_connection(self._peer, _DIAL_SECONDS))
                _tune(plain)
                connection = cleanup.enter_context(tls.wrap_socket(plain))
            except ssl.SSLCertVerificationError as error:
                why = f"not accepted: {error.verify_message}"
                if error.verify_code in _UNKNOWN_AUTHORITY:
                    why = "from another cluster's authority"
                raise Denied(f"{cannot}: its certificate is {why}") from None
            except OSError as error:
                kind = Denied if is_refusal(error) else Unavailable
                raise kind(f"{cannot}: {error.strerror or error}") from None
            certificate: Any = connection.getpeercert()
            if (("organizationalUnitName", "scheduler"),) not in certificate["subject"]:
                raise Denied(f"{cannot}: its certificate is not a scheduler's")
            cleanup.pop_all()
        return connection

"""A private authority, and what it signs."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12


class Authority:
    def __init__(self, folder, name):
        self._folder, self._name, self._key = folder, name, ec.generate_private_key(ec.SECP256R1())
        self.file = folder / f"{name}.pem"
        signs = x509.KeyUsage(*[False] * 5, True, True, False, False)
        own = self._sign(name, self._key, x509.BasicConstraints(True, None), signs)
        self.file.write_bytes(own.public_bytes(Encoding.PEM))

    def issue(self, name, password=None):
        """The paths of NAME.pem and NAME.key, for 127.0.0.1 alone. A password adds NAME.p12."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
        certificate = self._sign(name, key, x509.BasicConstraints(False, None), names)
        paths = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        lock = serialization.NoEncryption()
        if password:
            lock = serialization.BestAvailableEncryption(password.encode())
            store = pkcs12.serialize_key_and_certificates(b"key", key, certificate, None, lock)
            paths[0].with_suffix(".p12").write_bytes(store)
        paths[0].write_bytes(certificate.public_bytes(Encoding.PEM))
        paths[1].write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, lock))
        paths[1].chmod(0o600)
        return paths

    def _sign(self, name, key, constraints, extension):
        now = datetime.now(UTC)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string(f"CN={self._name}"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(constraints, critical=True)
            .add_extension(extension, critical=False)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
        )

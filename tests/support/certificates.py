"""A certificate authority, and the files and contexts that tests of TLS need from it."""

import ssl

import bcrypt
import trustme


class CertificateAuthority:
    def __init__(self):
        self._ca = trustme.CA()
        self.pem = self._ca.cert_pem.bytes().decode()

    def issue(self, *names):
        """Returns a certificate for `names` and its key, as PEM."""
        leaf = self._ca.issue_cert(*names)
        return leaf.cert_chain_pems[0].bytes().decode(), leaf.private_key_pem.bytes().decode()

    def write(self, directory, stem, *names):
        """Writes `stem`.crt, `stem`.key and the CA's certificate, `stem`-ca.crt, to `directory`."""
        for suffix, pem in zip((".crt", ".key", "-ca.crt"), (*self.issue(*names), self.pem), strict=True):
            (directory / f"{stem}{suffix}").write_text(pem)

    def create_client_context(self, *names, issuer=None):
        """Returns a context that trusts this CA. With `names`, it presents a client certificate from `issuer`."""
        context = ssl.create_default_context(cadata=self.pem)
        if names:
            (issuer or self)._ca.issue_cert(*names).configure_cert(context)
        return context


def hash_password(password, cost=4):
    """Returns the bcrypt hash of `password`, in the format of `htpasswd -B`."""
    return bcrypt.hashpw(password.encode()[:72], bcrypt.gensalt(cost)).decode().replace("$2b$", "$2y$")

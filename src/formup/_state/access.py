"""Who may talk to the server, and where it is.

No credential is stored: each derives from the key, and a node's also from a nonce that revoking
removes. So the state alone opens nothing.
"""

import hashlib
import hmac
import os
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import quote

from formup._model.providing import marked
from formup._model.signals import HANDLE_MARK, handle_token_subject
from formup._state.database import Database, Statement, upsert
from formup._state.vault import Vault

Kind = Literal["agent", "collector"]
_PUT_SETTING = upsert("settings", "name", "value")
_ENROLL = "INSERT INTO enrolments (node, kind, nonce) VALUES (?, ?, ?)"


def setting(database: Database, name: str) -> str:
    """Return a setting of the whole state, or "" if it has none of that name."""
    rows = database.rows("SELECT value FROM settings WHERE name = ?", name)
    return str(rows[0][0]) if rows else ""


def put_setting(database: Database, name: str, value: str) -> None:
    """Store a setting of the whole state, in place of any earlier value."""
    database.write([(_PUT_SETTING, (name, value))])


def token_digest(token: str) -> str:
    """Return the SHA-256 of a secret, which is stored in its place."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def is_same(given: str, expected: str) -> bool:
    """Compare two secrets in constant time, whatever their lengths."""
    return hmac.compare_digest(token_digest(given), token_digest(expected))


def _erasure(node: str) -> list[Statement]:
    return [(f"DELETE FROM {t} WHERE node = ?", [node]) for t in ("enrolments", "revocations")]


class Access:
    """Issues and checks the credentials of nodes, signals and wait condition handles."""

    def __init__(self, database: Database, vault: Vault) -> None:
        self._database = database
        self._vault = vault

    def setting(self, name: str) -> str:
        """Return one of the server's settings, such as "url", or "" if no server has run."""
        return setting(self._database, name)

    def require_key(self) -> None:
        """Raise InputError unless the server's key is at hand."""
        self._vault.require_key()

    def configure(self, **values: str) -> None:
        """Store the server's settings, together with the id of its key."""
        # From here on, credentials and sealed values depend on the key.
        self.require_key()
        values["key"] = self._vault.save() or ""
        self._database.write((_PUT_SETTING, pair) for pair in values.items())

    def enroll(self, node: str, kind: Kind) -> str:
        """Return the node's new credential. Any earlier one is void."""
        self._database.write([*_erasure(node), (_ENROLL, (node, kind, os.urandom(16).hex()))])
        return self._signed("node", node, node)

    def invite(self, node: str, digest: str) -> None:
        """Let whoever has the secret with this SHA-256 fetch the node's credential."""
        self._database.write([*_erasure(node), (_ENROLL, (node, "agent", digest))])

    def invited(self, secret: str) -> str | None:
        """Return the credential of the node that was invited with this secret, or None.

        The digest is stored as the node's nonce. No other nonce is as long, so none is taken for
        one.
        """
        rows = self._database.rows(
            "SELECT node FROM enrolments WHERE nonce = ?", token_digest(secret)
        )
        return self._signed("node", rows[0][0], rows[0][0]) if len(rows) == 1 else None

    def revoke(self, node: str) -> None:
        """Make a node's credential void, along with the signal URLs that it has been given."""
        note = "INSERT INTO revocations SELECT node, polled FROM enrolments WHERE node = ?"
        self._database.write([(note, [node]), ("DELETE FROM enrolments WHERE node = ?", [node])])

    def erase(self, node: str) -> None:
        """Make void the credential of a node that is gone for good, and keep no note of it."""
        self._database.write(_erasure(node))

    def enrolled(self) -> list[str]:
        """Return the names of the nodes that have a credential."""
        return [node for (node,) in self._database.rows("SELECT node FROM enrolments")]

    def kind(self, node: str) -> Kind | None:
        """Return what a node pulls with, or None if it is not enrolled."""
        rows = self._database.rows("SELECT kind FROM enrolments WHERE node = ?", node)
        return rows[0][0] if rows else None

    def node_of(self, credential: str, kind: Kind) -> str | None:
        """Return the node whose credential this is, or None unless it is valid for this kind."""
        node = credential.rpartition("~")[0]
        is_valid = is_same(credential, self._signed("node", node, node))
        return node if is_valid and self.kind(node) == kind else None

    def collector_url(self, credential: str) -> str:
        """Return the URL from which a node's os-collect-config fetches its configs."""
        return f"{self.setting('url')}/collect/{quote(credential, safe='~')}"

    def signal_credential(self, node: str, attempt: str) -> str:
        """Return the credential with which a node may signal the result of one attempt."""
        return self._signed("signal", node, f"{node}~{attempt}")

    def signal_url(self, node: str, attempt: str) -> str:
        """Return the URL to which a node signals the result of an attempt."""
        credential = quote(self.signal_credential(node, attempt), safe="")
        return f"{self.setting('url')}/signals/{credential}"

    def attempt_of(self, credential: str) -> str | None:
        """Return the token of the attempt that a signal's credential is for, or None."""
        node, _, attempt = credential.rpartition("~")[0].rpartition("~")
        return attempt if is_same(credential, self.signal_credential(node, attempt)) else None

    def opens_handle(self, handle: str, token: str) -> bool:
        """Return whether this is the token of that wait condition handle."""
        return is_same(token, self._mac(handle_token_subject(handle)))

    def handles(self, metadata: Mapping[str, Any]) -> dict[str, tuple[str, str, str]]:
        """Return the server's URL, the id and the token of each of a stack's handles, by path."""
        return {
            path: (self.setting("url"), handle, self._mac(handle_token_subject(handle)))
            for path, handle in marked(metadata, HANDLE_MARK).items()
        }

    def _signed(self, purpose: str, node: str, text: str) -> str:
        nonces = self._database.rows("SELECT nonce FROM enrolments WHERE node = ?", node)
        return f"{text}~{self._mac(f'credential {purpose} {nonces} {text}')}"

    def _mac(self, text: str) -> str:
        return self._vault.digest(text.encode(errors="replace"), True)

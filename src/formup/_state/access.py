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
from formup._state.database import Database, upsert
from formup._state.vault import Vault

Kind = Literal["agent", "collector"]
_PUT_SETTING = upsert("settings", "name", "value")


def setting(database: Database, name: str) -> str:
    rows = database.rows("SELECT value FROM settings WHERE name = ?", name)
    return str(rows[0][0]) if rows else ""


def put_setting(database: Database, name: str, value: str) -> None:
    """Store a setting of the whole state, in place of any earlier value."""
    database.write([(_PUT_SETTING, (name, value))])


def is_same(given: str, expected: str) -> bool:
    """In constant time, whatever their lengths."""
    digests = (hashlib.sha256(text.encode(errors="replace")).digest() for text in (given, expected))
    return hmac.compare_digest(*digests)


class Access:
    def __init__(self, database: Database, vault: Vault) -> None:
        self._database = database
        self._vault = vault

    def setting(self, name: str) -> str:
        return setting(self._database, name)

    def require_key(self) -> None:
        """Raises InputError if it is not the server's."""
        self._mac("")

    def configure(self, **values: str) -> None:
        # From here on, credentials and sealed values depend on the key.
        self.require_key()
        values["key"] = self._vault.save() or ""
        self._database.write((_PUT_SETTING, pair) for pair in values.items())

    def enroll(self, node: str, kind: Kind) -> str:
        """Return the node's new credential. Any earlier one is void."""
        row = (node, kind, os.urandom(16).hex())
        self._database.write([(upsert("enrolments", "node", "kind nonce"), row)])
        return self._signed("node", node, node)

    def invite(self, node: str, digest: str) -> None:
        """Whoever has the secret with this SHA-256 may fetch the node's credential."""
        self._database.write([("INSERT INTO enrolments VALUES (?, 'agent', ?)", (node, digest))])

    def invited(self, secret: str) -> str | None:
        """The credential. No other nonce is as long as a digest."""
        digest = hashlib.sha256(secret.encode(errors="replace")).hexdigest()
        rows = self._database.rows("SELECT node FROM enrolments WHERE nonce = ?", digest)
        return self._signed("node", rows[0][0], rows[0][0]) if len(rows) == 1 else None

    def revoke(self, node: str) -> None:
        self._database.write([("DELETE FROM enrolments WHERE node = ?", [node])])

    def enrolled(self) -> list[str]:
        return [node for (node,) in self._database.rows("SELECT node FROM enrolments")]

    def kind(self, node: str) -> Kind | None:
        rows = self._database.rows("SELECT kind FROM enrolments WHERE node = ?", node)
        return rows[0][0] if rows else None

    def node_of(self, credential: str, kind: Kind) -> str | None:
        node = credential.rpartition("~")[0]
        is_valid = is_same(credential, self._signed("node", node, node))
        return node if is_valid and self.kind(node) == kind else None

    def signal_credential(self, node: str, attempt: str) -> str:
        return self._signed("signal", node, f"{node}~{attempt}")

    def signal_url(self, node: str, attempt: str) -> str:
        credential = quote(self.signal_credential(node, attempt), safe="")
        return f"{self.setting('url')}/signals/{credential}"

    def attempt_of(self, credential: str) -> str | None:
        node, _, attempt = credential.rpartition("~")[0].rpartition("~")
        return attempt if is_same(credential, self.signal_credential(node, attempt)) else None

    def opens_handle(self, handle: str, token: str) -> bool:
        return is_same(token, self._mac(handle_token_subject(handle)))

    def handles(self, marks: Mapping[str, Any]) -> dict[str, tuple[str, str, str]]:
        """Return the server's URL, the id and the token of each of a stack's handles, by path."""
        return {
            path: (self.setting("url"), handle, self._mac(handle_token_subject(handle)))
            for path, handle in marked(marks, HANDLE_MARK).items()
        }

    def _signed(self, purpose: str, node: str, text: str) -> str:
        nonces = self._database.rows("SELECT nonce FROM enrolments WHERE node = ?", node)
        return f"{text}~{self._mac(f'credential {purpose} {nonces} {text}')}"

    def _mac(self, text: str) -> str:
        return self._vault.digest(text.encode(errors="replace"), True)

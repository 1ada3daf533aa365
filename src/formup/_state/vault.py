"""Seals what holds secrets, and fingerprints it, with a key that is not in the state."""

import contextlib
import functools
import hashlib
import hmac
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from formup._model.errors import InputError, StateError
from formup._state.gitignore import DRAFT, is_in_repository, keep_out_of_git, refuse_if_tracked
from formup._state.sqlite import as_state_error

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

# A plain value is JSON, which never starts with this.
SEALED = b"\x01"
_NONCE_BYTES = 12
# The form of a key that formup has made. One of any other form is in a file of the user's own.
_MADE = re.compile(rb"[0-9a-f]{64}")


class Vault:
    """The key of a stack or of the server, and what is done with it.

    It looks for the key only when a secret turns up, so a stack without any needs none.
    """

    def __init__(
        self,
        key_file: Path,
        key: str | None,
        expected_id: str | None,
        *,
        may_make: bool = True,
        is_for_plan: bool = False,
    ) -> None:
        """Use the given `key`, or else the one in `key_file`, or else make one if it `may_make`.

        `expected_id` is that of the key which the state has used. A vault that `is_for_plan` does
        without a key that is not there, and saves nothing.
        """
        self._may_make = may_make
        self._is_for_plan = is_for_plan
        self._is_out_of_git = False
        self._file = key_file
        self._given = key.strip() if key else None
        self._expected_id = expected_id
        self._key: bytes | None = None
        self._unsaved = False

    @property
    def has_key(self) -> bool:
        """Whether there is a key that a later run will have too."""
        return bool(self._given or self._file.exists())

    @property
    def is_in_use(self) -> bool:
        """Whether the stack has used a key."""
        return bool(self._expected_id)

    @functools.cached_property
    def lacks_key(self) -> bool:
        """Whether it does without the stack's key. Its keyed digests then match no stored one."""
        return self._is_for_plan and self.is_in_use and not self.has_key

    @property
    def can_seal(self) -> bool:
        """Whether there is a key, or one can be made."""
        return self.has_key or (self._may_make and not self.is_in_use)

    def can_open(self, stored: bytes) -> bool:
        """Return whether a stored value can be read: only a plan without the key cannot."""
        return not (self.lacks_key and stored.startswith(SEALED))

    def require_key(self) -> None:
        """Raise InputError if there is no key, and none can be made."""
        self._id()

    def digest(self, data: bytes, secret: bool) -> str:
        """Return a digest of the data. That of a `secret` is keyed, so it confirms no guess."""
        if secret:
            return hmac.digest(self._derived(b"digest"), data, "sha256").hex()[:40]
        return hashlib.sha256(data).hexdigest()[:40]

    def seal(self, data: bytes, secret: bool) -> bytes:
        """Return the data as it is to be stored: encrypted if it is `secret`, and else as it is."""
        if not secret:
            return data
        nonce = os.urandom(_NONCE_BYTES)
        return SEALED + nonce + self._cipher.encrypt(nonce, data, None)

    def open(self, stored: bytes) -> bytes:
        """Return the data of a stored value. Raises InputError without the key that sealed it."""
        if not stored.startswith(SEALED):
            return stored
        if self.lacks_key:
            raise self._missing()
        from cryptography.exceptions import InvalidTag

        nonce, data = stored[1 : 1 + _NONCE_BYTES], stored[1 + _NONCE_BYTES :]
        try:
            return self._cipher.decrypt(nonce, data, None)
        except InvalidTag:
            remedy = "restore the state from a backup"
            raise StateError("a secret in the state is damaged", remedy) from None

    def save(self) -> str | None:
        """Make the key durable, if one is in use, and return what identifies it."""
        if self._key is None:
            return None
        assert not self._is_for_plan
        if self._unsaved:
            with as_state_error(self._file):
                self._write(self._key)
            self._unsaved = False
        elif not (self._given or self._is_out_of_git) and _MADE.fullmatch(self._key):
            # An earlier formup may have left it for git to take.
            with contextlib.suppress(InputError):
                if is_in_repository(self._file):
                    keep_out_of_git(self._file)
        self._is_out_of_git = True
        return self._id()

    def _write(self, key: bytes) -> None:
        """Write the key file, whole or not at all, and never in place of another stack's key."""
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        refuse_if_tracked(self._file)
        keep_out_of_git(self._file)
        draft = self._file.with_name(f"{self._file.name}{DRAFT}{os.getpid()}")
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(key + b"\n")
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(draft, self._file)
        except FileExistsError:
            raise StateError(f"another run has just made {self._file}", "apply again") from None
        finally:
            draft.unlink()
        directory = os.open(self._file.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)

    def _id(self) -> str:
        return self._derived(b"id").hex()[:16]

    @functools.cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._derived(b"seal"))

    def _derived(self, purpose: bytes) -> bytes:
        """Return the subkey for one purpose. The first call finds the key, and checks its id."""
        if self._key is None:
            self._key = self._find()
            if self._expected_id and not self.lacks_key and self._id() != self._expected_id:
                self._key = None
                origin = "FORMUP_KEY" if self._given else f"the key in {self._file}"
                raise InputError(
                    f"{origin} is not the key that this stack's secrets were encrypted with",
                    "give the original key, in FORMUP_KEY or in the key file",
                )
        return hmac.digest(self._key, purpose, "sha256")

    def _find(self) -> bytes:
        if self._given:
            return os.fsencode(self._given)
        with as_state_error(self._file):
            if self._file.exists():
                if self._file.stat().st_mode & 0o077:
                    message = f"others can read the key file {self._file}"
                    raise InputError(message, f"chmod 600 {self._file}")
                if key := self._file.read_bytes().strip():
                    return key
                raise InputError(f"the key file {self._file} is empty", "restore it")
        if self._is_for_plan:
            return os.urandom(32)
        if self._expected_id:
            raise self._missing()
        if not self._may_make:
            # One that stayed on this machine would lock everybody else out.
            raise InputError(
                "this needs a key for secrets, and all who share the state need the same",
                "make one with 'openssl rand -hex 32', and give it in FORMUP_KEY",
            )
        self._unsaved = True
        return os.urandom(32).hex().encode()

    def _missing(self) -> InputError:
        return InputError(
            f"the state holds encrypted secrets, but the key file {self._file} is missing",
            "restore that file, or put its content in FORMUP_KEY; nothing else can open them",
        )

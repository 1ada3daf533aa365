"""Checks a certificate and its key, before a balancer is given them."""

import datetime

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from formup._model.diagnostics import Diagnostics
from formup._providers.aws.values import Certificate
from formup._source.shapes import Fields

_FROM_A_FILE = "give the text of the file; a parameter with 'file' can read it"


def read_certificate(fields: Fields, diagnostics: Diagnostics) -> Certificate | None:
    text = fields["key"].text
    try:
        leaf, *chain = x509.load_pem_x509_certificates(fields["certificate"].text.encode())
    except ValueError:
        diagnostics.error(
            "this is no certificate in PEM", fields.place("certificate"), _FROM_A_FILE
        )
        return None
    try:
        key = serialization.load_pem_private_key(text.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        message = "this is no private key in PEM, or it has a password"
        diagnostics.error(message, fields.place("key"), _FROM_A_FILE)
        return None
    if key.public_key() != leaf.public_key():
        remedy = "give its own key, and put the certificate before its chain"
        diagnostics.error("this key is not the certificate's", fields.place("key"), remedy)
        return None
    # One that is in place already must not stop a change to something else.
    if (end := leaf.not_valid_after_utc) < datetime.datetime.now(datetime.UTC):
        message = f"this certificate expired on {end:%Y-%m-%d}"
        diagnostics.warn(message, fields.place("certificate"), "renew it")
    pems = [each.public_bytes(serialization.Encoding.PEM).decode() for each in (leaf, *chain)]
    return Certificate(pems[0], text, "".join(pems[1:]))

"""Private CAs, and certificates for loopback, from the real openssl."""

import subprocess

from tests.support.needs import need_programs

_NEW = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def issue(folder, name, *, key_usage=True, key_id=True, host="IP:127.0.0.1"):
    """Write NAME-ca.crt, and NAME.crt and NAME.pem, a certificate from that CA and its key."""
    need_programs("openssl")
    usage = "-addext keyUsage=critical,keyCertSign" if key_usage else ""
    identifier = "keyid" if key_id else "none"
    (folder / "ext").write_text(f"subjectAltName={host}\nauthorityKeyIdentifier={identifier}\n")
    script = f"""
        {_NEW} -x509 -subj /CN={name}-ca {usage} -keyout {name}-ca.pem -out {name}-ca.crt
        {_NEW} -subj /CN={name} -keyout {name}.pem |
            openssl x509 -req -CA {name}-ca.crt -CAkey {name}-ca.pem -extfile ext -out {name}.crt
    """
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)

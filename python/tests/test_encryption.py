"""Keys, certificates and what they encrypt."""

import dataclasses
import subprocess
from pathlib import Path

import pytest
from conftest import LONG, eventually

import verbline


def self_signed(folder, name):
    """As the openssl program writes them."""
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate.read_text(), key.read_bytes()


@pytest.fixture
def tls(tmp_path):
    made = {name: self_signed(tmp_path, name) for name in ("localhost", "admin", "guest")}
    roots = "".join(certificate for certificate, _ in made.values())
    return {name: verbline.Tls(*pair, roots) for name, pair in made.items()}


@pytest.mark.parametrize(("encryption", "encrypted"), [("automatic", True), (verbline.Encryption.off, False)])
def test_a_key_encrypts_unless_both_sides_decline(encryption, encrypted):
    with (
        verbline.Runtime(keys={"ours": "sesame"}, encryption="off") as server,
        verbline.Runtime(keys={"theirs": "sesame"}, encryption=encryption) as client,
    ):
        endpoint = client.connect(server.listen("tcp://127.0.0.1:0").address)
        endpoint.wait_connected(LONG)
        assert (endpoint.encrypted, endpoint.peer_identity) == (encrypted, "theirs")


def test_certificates_name_peers_for_admit_and_can_be_replaced(tls, address):
    with verbline.Runtime(tls=tls["localhost"]) as server, verbline.Runtime(tls=tls["guest"]) as client:
        server.serve(
            "who", int, str, lambda _: verbline.current_request().sender.peer_identity, admit=["admin"]
        )
        address = server.listen(address).address
        guest = client.connect(address, expect_identity="localhost")
        client_of_guest = guest.caller("who", int, str)
        with pytest.raises(verbline.Error, match="admit"):
            client_of_guest.call(0, LONG)
        client.set_tls(tls["admin"])
        assert client.connect(address, expect_identity="*").caller("who", int, str).call(0, LONG) == "admin"
        assert guest.peer_identity == "localhost"
        with pytest.raises(verbline.Error, match='is not for "admin"'):
            client.connect(address, expect_identity="admin").wait_connected(LONG)


def test_the_servers_of_a_group_must_have_the_name_that_found_them(tls):
    with verbline.Runtime(tls=tls["localhost"]) as server, verbline.Runtime(tls=tls["guest"]) as client:
        port = server.listen("tcp://127.0.0.1:0").address.rpartition(":")[2]
        by_name = client.group([f"tcp://localhost:{port}"])
        eventually(lambda: [member.peer_identity for member in by_name.members()] == ["localhost"])
        with pytest.raises(verbline.Error, match='is not for "127.0.0.1"'):
            client.connect(f"tcp://127.0.0.1:{port}").wait_connected(LONG)


def test_bad_settings_are_named_and_the_key_is_never_shown(tls):
    good = tls["admin"]
    assert "PRIVATE" not in repr(good)
    for settings, words in [
        ({"encryption": "on"}, "automatic, messages, off"),
        ({"tls": "admin.pem"}, "must be a verbline.Tls"),
        ({"tls": dataclasses.replace(good, private_key=Path("admin.key"))}, "read the file"),
        ({"tls": dataclasses.replace(good, private_key="admin.key")}, "not the name of its file"),
        ({"tls": dataclasses.replace(good, private_key=tls["guest"].private_key)}, "belongs to no"),
    ]:
        with pytest.raises(verbline.ConfigError, match=words):
            verbline.Runtime(**settings)

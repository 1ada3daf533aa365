import pytest

from formup._model.secrecy import judged, judged_map

KEY = "-----BEGIN {0}-----\nTm90QVJlYWxLZXlBdEFsbA\n-----END {0}-----".format("EC PRIVATE KEY")
SECRET = "password DB_PASSWORD AdminPassword dbpass root_pw api_key accessKey join-token password2"
ORDINARY = "password_file token_ttl ssh_public_key keyboard bypass proxy_pass secret_name key PWD"


@pytest.mark.parametrize("name", SECRET.split())
def test_a_name_tells_of_a_secret_however_short_the_value(name):
    assert (judged(name, "x").shown, judged(name, "x").secrets) == ("***", {"x"})
    assert not judged(name, "x", declared=False).secrets


@pytest.mark.parametrize("name", ORDINARY.split())
def test_a_name_that_is_only_about_a_secret_hides_nothing(name):
    assert not judged(name, "some value").secrets


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        ({"use_password": True, "server_tokens": "off", "num_tokens": 256, "token": ""}, None),
        ({"db": {"password": 12345678, "port": 1}}, {"db": {"password": "***", "port": 1}}),
        ({"passwords": {"ann": "a"}}, {"passwords": {"ann": "***"}}),
        ({"token": {"ttl": "1h", "value": "a"}}, {"token": {"ttl": "1h", "value": "***"}}),
        ({"tls": [f"cert\n{KEY}\n"]}, {"tls": ["cert\n***\n"]}),
        ({"u": "amqp://a:p@ss@h1:1,b:other@h2/v"}, {"u": "amqp://a:***@h1:1,b:***@h2/v"}),
        ({"u": "redis://:pw@h?db=1&password=pw2"}, {"u": "redis://:***@h?db=1&password=***"}),
        ({"u": "ssh://git@h:22/a@b https://h:8443/@me docker://img:1a@sha256:ab"}, None),
        ({"u": "pg://a:$PASSWORD@h pg://a:${P}@h pg://a:%s@h pg://a:{{ p }}@h"}, None),
    ],
)
def test_only_what_is_secret_in_data_is_hidden(data, shown):
    value = judged_map(data, {})
    assert (value.shown, bool(value.secrets)) == (shown or data, shown is not None)


def test_a_declaration_wins_over_name_and_form():
    data = {"db": {"token": "t", "url": "pg://a:secret@h", "licence": "l"}}
    value = judged_map(data, {"db.token": False, "db.url": False, "db.licence": True})
    assert value.shown == {"db": data["db"] | {"licence": "***"}}


def test_a_password_that_is_also_the_users_name_is_masked_only_in_its_url():
    assert judged("url", "pg://postgres:postgres@h").secrets == {"postgres:postgres"}

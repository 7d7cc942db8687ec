"""Against a real Postfix, which passes what it takes on to a scripted relay."""

import subprocess

import pytest

from tests.support.daemon import people, smtp
from tests.support.dkim import Keys, rich_mail
from tests.support.postfix import postfix

pytestmark = pytest.mark.postfix


@pytest.fixture
def submission(relay, certificate):
    """A submission port that demands STARTTLS and a login."""

    def prepare(folder):
        (folder / "sasl").mkdir()
        users = folder / "users.db"
        (folder / "sasl" / "smtpd.conf").write_text(
            f"pwcheck_method: auxprop\nauxprop_plugin: sasldb\nmech_list: PLAIN LOGIN\nsasldb_path: {users}\n"
        )
        add_user = ["/usr/sbin/saslpasswd2", "-c", "-p", "-f", users, "-u", "postfix.test", "app"]
        subprocess.run(add_user, input=b"secret", check=True)
        users.chmod(0o644)

    settings = {
        "smtpd_tls_security_level": "encrypt",
        "smtpd_tls_cert_file": certificate.pem_file,
        "smtpd_sasl_auth_enable": "yes",
        "smtpd_sasl_local_domain": "postfix.test",
        "cyrus_sasl_config_path": "$config_directory/sasl",
        "smtpd_relay_restrictions": "permit_sasl_authenticated, reject",
        "smtpd_recipient_restrictions": "check_recipient_access inline:{{gone@example.com=550 5.1.1 Gone}}",
    }
    with postfix(relay.port, settings, prepare) as port:
        yield smtp(port, tls="starttls", ca_file=certificate.ca_file)


async def test_a_form_post_arrives_intact_over_starttls_with_auth(start, relay, submission):
    mqd = await start(submission | {"username": "app", "password": "secret"})
    form = {"subject": "今天没吃药", "body": "感觉自己", "recipient": "ann@example.com", "wait": "20"}
    _, answer = await mqd.request("POST", "msg.send", data=form)
    assert answer["results"][0]["reply"].startswith("250 2.0.0 Ok: queued as")
    await mqd.send([*people(150), "gone@example.com"])
    await mqd.reaches(sent=151, failed=1)
    await mqd.hurry(lambda: len(relay.mails) == 151, 0)
    mail = relay.mails[relay.recipients.index("ann@example.com")]
    assert (mail.parsed["Subject"], mail.text) == ("今天没吃药", "感觉自己")
    assert "with ESMTPSA" in mail.parsed["Received"]


@pytest.mark.parametrize(
    ("login", "cause"), [({"username": "app", "password": "wrong"}, "login"), ({}, "denied")]
)
async def test_a_wrong_or_missing_login_fails_no_mail(start, submission, login, cause):
    mqd = await start(submission | login)
    await mqd.send(people(100))
    await mqd.relay(state="paused", cause=cause)
    mqd.configure(submission | {"username": "app", "password": "secret"})
    await mqd.post("config.reload")
    await mqd.reaches(sent=100)


async def test_dkim_verifies_as_postfix_received_the_mail(start, relay, submission, tmp_path):
    keys = Keys(tmp_path, "example.com", "rsa", "ed25519")
    mqd = await start(submission | {"username": "app", "password": "secret"}, dkim=keys.settings)
    requests = rich_mail()
    count = sum([(await mqd.send(**request))["accepted"] for request in requests])
    await mqd.hurry(lambda: len(relay.mails) == count, 0)
    for mail in relay.mails:
        assert "Postfix" in mail.parsed["Received"]
        assert keys.verify(mail.data) == [True, True]

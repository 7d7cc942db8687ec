"""Other people's clients, unmodified, and schemathesis."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.daemon import SENDMAIL, free_port, run, smtp

pytestmark = pytest.mark.clients

SCRIPTS = Path(__file__).parents[1] / "clients"
FILES = {"März.bin": b"\0\xff"}

DJANGO = """
import os
from django.conf import settings
from django.core.mail import EmailMessage

login = {"EMAIL_HOST_USER": "app", "EMAIL_HOST_PASSWORD": os.environ["KEY"]}
settings.configure(EMAIL_HOST="127.0.0.1", EMAIL_PORT=os.environ["PORT"], **login)
mail = EmailMessage("Grüße", "Grüße\\n", "app@example.com", ["ann@example.com"], ["bob@example.com"])
mail.attach("März.bin", b"\\0\\xff", "application/octet-stream")
mail.send()
"""

RESEND = """
import resend

email = {"from": "app@example.com", "to": "ann@example.com", "subject": "Grüße", "text": "Grüße\\n"}
attached = email | {"attachments": [{"filename": "März.bin", "content": [0, 255]}]}
assert len({resend.Emails.send(attached, {"idempotency_key": "one"})["id"] for _ in range(2)}) == 1
resend.Batch.send([email | {"to": "bob@example.com"}])
later = resend.Emails.send(email | {"scheduled_at": "in 1 hour"})["id"]
resend.Emails.update({"id": later, "scheduled_at": "2130-01-02T09:00:00Z"})
resend.Emails.cancel(later)
try:
    resend.Emails.send({"to": "ann@example.com"})
except resend.exceptions.MissingRequiredFieldsError:
    print(resend.Emails.get(later)["last_event"])
"""


@pytest.fixture
async def mqd(start, relay):
    port = free_port()
    mqd = await start(smtp(relay.port), smtp={"listen": f"127.0.0.1:{port}"})
    key = (await mqd.post("key.create", name="app"))["key"]
    mqd.env = os.environ | {"PORT": str(port), "KEY": key, "MQD_CONFIG": str(mqd.path), "NO_PROXY": "*"}
    mqd.env |= {"RESEND_API_KEY": key, "RESEND_API_URL": mqd.url, "RESEND_BASE_URL": mqd.url}
    return mqd


async def through(mqd, relay, *command, files=FILES):
    status, out, error = await run(*command, env=mqd.env)
    assert status == 0, out + error
    mail = await relay.mail_for()
    await relay.mail_for("bob@example.com")
    assert (mail.parsed["Subject"], mail.text.rstrip("\n"), mail.files) == ("Grüße", "Grüße", files)
    assert b"bob@" not in mail.data
    return out


async def test_django(mqd, relay):
    await through(mqd, relay, sys.executable, "-c", DJANGO)


async def test_nodemailer(mqd, relay):
    assert (await through(mqd, relay, "node", SCRIPTS / "with_nodemailer.js")).startswith("250 Ok: queued as")


async def test_swaks(mqd, relay):
    login = ["--auth", "LOGIN", "--auth-user", "app", "--auth-password", mqd.env["KEY"]]
    mail = [
        "--to",
        "ann@example.com,bob@example.com",
        "--h-To",
        "ann@example.com",
        "--h-Subject",
        "Grüße",
        "--body",
        "Grüße",
    ]
    server = ["--server", f"127.0.0.1:{mqd.env['PORT']}", "--pipeline", "--from", "app@example.com"]
    await through(mqd, relay, "swaks", *server, *login, *mail, files={})


async def test_phps_mail(mqd, relay):
    code = 'exit(mail("ann@example.com", "Grüße", "Grüße\\n", '
    code += '"Bcc: bob@example.com", "-fapp@example.com") ? 0 : 1);'
    await through(mqd, relay, "php", "-d", f"sendmail_path={SENDMAIL} -t -i", "-r", code, files={})


async def test_resends_python_sdk(mqd, relay):
    assert await through(mqd, relay, sys.executable, "-c", RESEND) == "canceled\n"


async def test_resends_node_sdk(mqd, relay):
    out = await through(mqd, relay, "node", SCRIPTS / "with_resend.js")
    errors = [None, "invalid_idempotent_request", None, None, None]
    assert json.loads(out) == [errors, "canceled", "2130-01-02T09:00:00.000Z"]


async def test_schemathesis_finds_no_500_and_no_reply_outside_the_document(spawn, tmp_path):
    mqd = await spawn(workers={"lease": "1s"})
    (tmp_path / "schemathesis.toml").write_text(
        '[generation]\ndatabase = "none"\n[parameters]\n"query.wait" = 0\n"body.wait" = 0\n'
    )
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    options = [
        "--checks",
        checks,
        "--phases",
        "coverage,fuzzing",
        "--max-examples",
        "40",
        "--seed",
        "1",
        "--suppress-health-check",
        "all",
    ]
    program = Path(sys.executable).with_name("schemathesis")
    status, out, _ = await run(
        program,
        "run",
        f"{mqd.url}/openapi.json",
        "-H",
        f"Authorization: Bearer {mqd.key}",
        *options,
        cwd=tmp_path,
        patience=400,
    )
    assert status == 0, out[-4000:]
    assert "Traceback" not in mqd.log, out[-4000:]

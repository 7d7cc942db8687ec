"""The reply table, on its own: each reply's owner, in wordings of several relays."""

import pytest

from mqd.delivery.blame import Stage, judge

CASES = """
GREETING unreachable 554 No SMTP service here
GREETING unreachable 421 4.3.2 Service not available
GREETING crowded     421 Too many concurrent SMTP connections; please try again later
GREETING crowded     421 4.7.0 relay.test Error: too many connections from 127.0.0.1
STARTTLS tls         454 4.7.0 TLS not available due to local problem
AUTH     login       535 5.7.139 Authentication unsuccessful, basic authentication is disabled
AUTH     login       454 4.7.0 Too many login attempts, please try again later
MAIL     login       530 5.7.0 Authentication required
MAIL     login       530 5.7.57 Client not authenticated to send mail
RCPT     denied      550 Invalid user: please log in first
RCPT     denied      550 SMTP authentication is required for this server
MAIL     tls         530 5.7.0 Must issue a STARTTLS command first
DATA     quota       550 5.4.5 Daily user sending limit exceeded
DOT      quota       554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException
DOT      quota       554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException
DOT      quota       454 Throttling failure: Daily message quota exceeded
MAIL     quota       451 Authentication failed: Maximum credits exceeded
RCPT     unclear     550 5.7.1 <a@example.com>: Recipient address rejected: Policy quota exceeded
RCPT     quota       550 Domain example.com has exceeded the max emails per hour (200/200) allowed
RCPT     quota       450 4.2.1 Peak SMTP relay limit exceeded for customer
DOT      quota       552 5.7.0 Your monthly sending quota is used up
DOT      unclear     552 Quota exceeded for this account
DOT      denied      552 5.7.1 Account disabled
DOT      recipient   552 5.2.2 user is over quota
DOT      message     550 5.6.0 Line length limit exceeded
RCPT     unclear     450 4.7.0 Temporary system problem
RCPT     unclear     450 4.7.1 Service unavailable
RCPT     denied      550 Client host [10.5.1.1] is blocked
RCPT     denied      550 Relaying denied for 81.5.2.1
RCPT     sender      550 5.1.1 Sender verify failed
DOT      throttled   454 Throttling failure: Maximum sending rate exceeded
MAIL     throttled   450 4.7.1 Rate limit reached, slow down
RCPT     throttled   550 5.7.1 Too many messages per second
DOT      crowded     432 4.3.2 STOREDRV.ClientSubmit; sender thread limit exceeded
DOT      denied      554 Access denied: User 'app' is not authorized to perform 'ses:SendRawEmail'
RCPT     denied      554 5.7.1 <a@example.com>: Relay access denied
RCPT     denied      454 4.7.1 <a@example.com>: Relay access denied
RCPT     denied      554 5.7.1 <a@example.com>: Recipient address rejected: Access denied
RCPT     denied      550 relay not permitted
RCPT     denied      450 4.7.1 Client host rejected: cannot find your hostname
RCPT     denied      550 5.7.1 Your account has been suspended
MAIL     connection  421 4.7.0 Try again later, closing connection
MAIL     connection  451 4.4.2 Timeout waiting for data from client
MAIL     connection  503 5.5.1 Error: nested MAIL command
MAIL     connection  452 4.5.3 Too many messages in this session
RCPT     connection  452 4.5.3 Too many recipients
RCPT     connection  552 Too many recipients
DOT      sender      554 Message rejected: Email address is not verified. These failed: a@example.com
RCPT     sender      553 5.7.1 <a@example.com>: Sender address rejected: not owned by user app
RCPT     sender      550 5.1.0 <a@example.com>: Sender address rejected: User unknown in virtual mailbox table
RCPT     sender      450 4.1.8 <a@example.com>: Sender address rejected: Domain not found
RCPT     sender      550 Sender verify failed
DOT      sender      550 The from address does not match a verified Sender Identity
DOT      sender      554 5.2.252 SendAsDenied; a@example.com not allowed to send as b@example.com
RCPT     recipient   550 5.1.1 <quota@example.com>: Recipient address rejected: User unknown in local table
RCPT     recipient   550 5.1.1 The email account that you tried to reach does not exist
RCPT     recipient   550 5.1.1 unknown address; check it with the sender and do not retry
RCPT     recipient   550 5.1.1 Address not verified
RCPT     recipient   550 5.1.10 RESOLVER.ADR.RecipientNotFound
RCPT     recipient   550 5.4.1 Recipient address rejected: Access denied
RCPT     recipient   550 No such user here
RCPT     recipient   550 Requested action not taken: mailbox unavailable
RCPT     recipient   501 5.1.3 Bad recipient address syntax
RCPT     recipient   552 5.2.2 The email account that you tried to reach is over quota
RCPT     recipient   550 5.2.2 User exceeded daily quota
RCPT     recipient   452 4.2.2 Mailbox full: too many messages
RCPT     recipient   450 4.2.1 The user you are trying to contact is receiving mail too quickly
RCPT     recipient   450 4.1.2 <a@example.com>: Recipient address rejected: Domain not found
RCPT     recipient   450 4.7.1 Try again later
RCPT     recipient   451 4.7.1 Greylisting in action, please come back later
DOT      recipient   451 Graylisted for 60 seconds
DOT      message     552 5.3.4 Message size exceeds fixed limit
DOT      message     552 Requested mail action aborted: exceeded storage allocation
DOT      message     554 Transaction failed: Message length is more than 10485760 bytes long
DOT      message     550 5.6.0 Invalid header found
RCPT     quota       550 Requested action not taken: mailbox unavailable Failure sending mail. Try again later
DOT      quota       552 今日发送额度已用完
AUTH     quota       451 Authentication failed: Maximum credits exceeded
MAIL     throttled   550 Connection frequency limited
RCPT     crowded     450 RP:DRC
RCPT     crowded     450 RP:CCL
MAIL     denied      502 5.7.0 Your SMTP account is not yet activated
DOT      denied      551 Main account unavailable
RCPT     denied      504 5.5.2 <vm>: Helo command rejected: need fully-qualified hostname
RCPT     recipient   450 4.2.1 The user you are trying to contact is receiving email too quickly
RCPT     recipient   450 4.2.1 The recipient has exceeded message rate limit
RCPT     recipient   554 5.2.121
DOT      recipient   554 5.2.121 Recipient's per hour message receive limit from specific sender exceeded
RCPT     recipient   550 Mailbox unavailable or access denied
DOT      recipient   550 The recipient may contain a non-existent account, please check the recipient address
RCPT     recipient   559 Invalid rcptto
RCPT     recipient   550 5.7.1 No such user!
RCPT     unclear     550 Mailbox temporarily unavailable
DOT      unclear     552 Kontingent erschoepft
MAIL     unclear     451 4.3.0 Temporary system problem
RCPT     unclear     450 4.3.0 Error: command failed
RCPT     unclear     452 4.3.1 Insufficient system storage
RCPT     unclear     550 Nope
RCPT     unclear     550 5.7.1 Zustellung verweigert
DOT      unclear     554 5.7.1 Message rejected as spam
DOT      unclear     554 Transaction failed, see https://example.com/quota
"""


@pytest.mark.parametrize("case", CASES.strip().splitlines())
def test_reply(case):
    stage, blame, reply = case.split(maxsplit=2)
    assert judge(Stage[stage], reply).blame == blame

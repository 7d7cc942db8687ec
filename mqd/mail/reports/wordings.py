"""Lists the phrases in which mail servers give the cause of a failure. `judge.py` weighs them.

The patterns match lower-case text that has @ in place of each address, host name and link.
"""

import re


def any_of(*patterns: str, flags: int = 0) -> re.Pattern[str]:
    return re.compile("|".join(patterns), flags)


_BOX = r"(?:user(?: ?name| ?id)?|recipient|rcpt|mail ?box|account|address(?:ee)?|alias|local[- ]part|e-?mail)"
_HOST = r"(?:domain|host)(?: ?name)?"
_NAMED = r"(?:[ :,.'=-]{1,4}@)?[ :,.'-]{1,5}"
_IS_MISSING = (
    r"(?:is |was )?(?:unknown|not found|not known|(?:does ?n[o']t|not|no longer) exists?|non-?existent"
    r"|(?:could ?n[o']t|can ?not|can't) be found|wasn't found)"
)

# Phrases that would be taken for a cause, though servers write them in any report.
BOILERPLATE = any_of(
    r"return(?:ed|ing)(?: \w+)? to (?:the )?sender",
    r"(?:message|mail|delivery) (?:was|has been) (?:blocked|rejected) by (?:the server|@)",
    r"or unknown due to privacy",
    r"not (?:a )?temporary",
)

# These outweigh everything else.
OTHER_CAUSE = any_of(
    # the sender's address
    r"sender|\bmail from\b|\bfrom:? (?:address|header|domain|field)|return[- ]path|reverse[- ]path",
    r"envelope[- ]from|originator|(?:source|sending|your) (?:domain|address|account|host|server)",
    r"\b(?:invalid|bad|unknown) from\b|reply-to|absender|exp[ée]diteur|[ée]metteur|remitente|remetente",
    r"mittente|afzender|nadawc|отправител|送信者|送信元|差出人|发件人",
    # the sending host
    r"\b(?:helo|ehlo|ptr|rdns|rbl|dnsbl)\b|reverse[ -](?:dns|lookup|host)|client host|\byour ip\b",
    r"(?:black|block|deny|gr[ae]y)[ -]?list|blocked|banned|reputation|\bip(?: address)? (?:@|is|has)",
    # authentication, policy and content
    r"\b(?:spf|dkim|dmarc|ube|uce|starttls|tls)\b|authenticat|authrequired|authori[sz]|password|credential",
    r"spam|virus|malware|phish|polic(?:y|ies)|content|attachment|\bheaders? |\burls?\b|спам",
    r"relay(?:ing)? (?:access )?(?:denied|not |prohibited)|(?:to|not|no|n't) relay",
    # a full mailbox, or another limit
    r"quota|\bfull\b|mailboxfull|storage|disk space|insufficient|too (?:large|big|many)|exceed|\blimit",
    r"\bvoll\b|pleine|\bllen[oa]\b|\bcheia\b|\bpiena\b|переполнен|容量|いっぱい|已满",
    # a mailbox that may come back
    r"disabled|suspend|inactive|deactivat|\blocked|frozen|not active|gesperrt|d[ée]sactiv|заблокирован|停止",
    # passing trouble
    r"temporar|try (?:again )?later|timed? ?out|servfail|connection (?:refused|reset)|\bloop|hop count",
    r"type=\w+: host not found, try again|for too long|retry time|permission denied",
)

NO_MAILBOX = any_of(
    rf"\b(?:unknown|no such|non-?existent|not existing) (?:local |virtual |e-?mail |destination )?{_BOX}",
    rf"\b{_BOX}{_NAMED}{_IS_MISSING}",
    rf"\b{_BOX} (?:that )?you (?:tried to reach|entered|specified|sent (?:it )?to){_NAMED}{_IS_MISSING}",
    r"\b(?:invalid|bad|illegal|not a valid) (?:local |destination )?(?:recipient|mailbox|user)",
    rf"\b(?:recipient|mailbox|user)(?: address| name)?{_NAMED}(?:is )?(?:invalid|not valid|not recogni)",
    r"\b(?:can ?not|can't|could ?n[o']t|unable to) (?:find|locate) (?:the )?(?:user|recipient|mailbox)",
    r"@[ :,.']{1,5}(?:does ?n[o']t exist|wasn't found at|is not a (?:known|valid) user)",
    r"no mailbox (?:here|by|found|for)|no (?:such )?(?:person|account) (?:at|by)|user doesn't have an? ",
    r"no longer (?:on (?:the |this )?(?:server|system)|a valid)|user (?:has )?moved|not our customer",
    r"recip(?:ient)?notfound|nosuchuser|user_?unknown|user_not_found|rejected: undeliverable mailbox",
    r"not listed in (?:the )?(?:domino directory|public name|address book)|not in (?:my )?validrcptto",
    r"(?:utilisateur|destinataire|adresse)(?: \w+)? (?:inconnue?|invalide|introuvable|inexistante?|n'existe)",
    r"(?:benutzer|empfänger|postfach|adresse) (?:ist |wurde )?(?:unbekannt|existiert nicht|nicht gefunden)",
    r"unbekannter (?:benutzer|empfänger)|onbekende (?:gebruiker|ontvanger)",
    r"gebruiker onbekend|okänd användare",
    r"(?:usu[aá]rio|destinat[aá]rio|buzón|cuenta|conta) (?:descon\w+|inexistente|no existe|não existe)",
    r"(?:utente|destinatario|casella|indirizzo) (?:sconosciut|inesistente|non esiste)",
    r"nie ma takiego (?:konta|użytkownika)|(?:użytkownik|konto|skrzynka) nie istnieje",
    r"(?:пользователь|ящик|адрес|получатель) не (?:найден|существует)|нет такого (?:пользователя|ящика)",
    r"(?:ユーザー?|宛先|アドレス)[がは]?(?:不明|存在しません|見つかりません)|ディレクトリには見つかりません",
    r"(?:用户|邮箱|收件人|地址)不存在|존재하지 않는 (?:사용자|계정|주소)",
)

NO_DOMAIN = any_of(
    rf"\b{_HOST}{_NAMED}{_IS_MISSING}",
    rf"\b(?:unknown|no such|non-?existent|invalid|illegal) (?:recipient |destination )?(?:host/)?{_HOST}",
    r"nxdomain|null ?mx|couldn't find any host|nonexistentdomain|unrouteable (?:mail )?domain",
    r"domain(?: @)? does ?n[o']t (?:accept|receive) (?:e-?)?mail|mx records point to non-existent",
    r"domaine (?:inconnu|introuvable)|dominio (?:no existe|inesistente)|домен не (?:найден|существует)",
    r"(?:ホスト|ドメイン)[がは]?(?:不明|存在しません|見つかりません)|域名不存在",
)

# Mostly said of a missing mailbox, so they count where nothing hints at a refusal.
LIKELY_NO_MAILBOX = any_of(
    r"requested action not taken: mailbox unavailable",
    r"unroute?able address|(?:invalid|not a valid) (?:e-?mail )?address|no valid recipients",
)
REFUSAL = any_of(r"denied|not (?:allowed|permitted)|prohibited|forbidden|refused|security|filter|restrict")

"""What the DSN of a registered server says. register_server() checks one with this, and Processors use it.

No message repeats any part of a DSN that is refused, since it may hold a password.
"""

import re
from urllib.parse import unquote

from pg_relay_server.deliveries.webhook import SECRET, SECRET_PREFIX

SECRET_KEYWORDS = ("password", "sslpassword")
# Left out are those that would have a Processor write a file, or take another's password from one.
_KEYWORDS = (
    *("host", "hostaddr", "port", "dbname", "user", "options", "connect_timeout", "target_session_attrs"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl", "sslcrldir", "sslsni", "sslnegotiation"),
    *("ssl_min_protocol_version", "channel_binding", "require_auth", "gssencmode", "krbsrvname"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("application_name", "client_encoding", *SECRET_KEYWORDS),
)
_VALUES = {
    "port": (r"\d{0,5}(,\d{0,5})*", "a number"),
    "connect_timeout": (r"0*[1-9]\d{0,3}", "1 to 9999 seconds"),
    "sslmode": (
        "disable|allow|prefer|require|verify-ca|verify-full",
        "disable, allow, prefer, require, verify-ca or verify-full",
    ),
}
_PAIR = re.compile(r"(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|(?!')((?:[^\s\\]|\\.)*)(?!\S))\s*", re.DOTALL)
_URI = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/]*)(?::(?P<password>[^@/]*))?@)?(?P<hosts>[^@/?]*)"
    r"(?:/(?P<dbname>[^@?]*))?(?:\?(?P<query>[^@]*))?"
)
_HOST = re.compile(r"(?:\[([^\]]*)\]|([^:]*))(?::(\d*))?")
_FORM_HINT = 'Write it as "host=db.example.com dbname=app user=jobs", or as a postgresql:// URI.'


class BadDsn(Exception):
    def __init__(self, message: str, hint: str = _FORM_HINT) -> None:
        super().__init__(message)
        self.message, self.hint = message, hint


def parameters_of(dsn: str) -> dict[str, str]:
    """By libpq's keywords. The value of each of SECRET_KEYWORDS is the name of a secret."""
    dsn = dsn.strip().removeprefix("jdbc:")
    pairs = _of_uri(dsn) if dsn.startswith(("postgres://", "postgresql://")) else _of_keywords(dsn)
    parameters: dict[str, str] = {}
    for keyword, value in sorted(pairs, key=lambda pair: pair[0].lower() not in SECRET_KEYWORDS):
        if keyword in parameters:
            raise BadDsn(f'the DSN gives "{keyword}" twice', "Give it once.")
        if value or keyword not in SECRET_KEYWORDS:
            parameters[keyword] = _checked(keyword, value)
    if not (parameters.get("host") or parameters.get("hostaddr")):
        raise BadDsn("the DSN names no host")
    if not parameters.get("user"):
        raise BadDsn("the DSN names no role", "Add user=NAME. Jobs on that server run as this role.")
    return parameters


def refusal(dsn: str) -> list[str] | None:
    """A message and a hint, for SQL to raise."""
    try:
        parameters_of(dsn)
    except BadDsn as bad:
        return [bad.message, bad.hint]
    return None


def _checked(keyword: str, value: str) -> str:
    if keyword.lower() in SECRET_KEYWORDS and not SECRET.fullmatch(value):
        raise BadDsn(
            "the DSN holds a password, which a table and its dumps would keep",
            "Leave it out and put it in the Processors' password file. Or write password=${NAME}, and "
            f"give them the variable {SECRET_PREFIX}NAME.",
        )
    if keyword not in _KEYWORDS:
        raise BadDsn(
            f'the DSN of a server cannot have "{keyword[:40]}"', f"It may have: {', '.join(_KEYWORDS)}."
        )
    if secret := SECRET.search(value):
        if keyword not in SECRET_KEYWORDS:
            raise BadDsn(f'the DSN has a secret in "{keyword}"', "Only a password may be a ${NAME}.")
        return secret[1].upper()
    if keyword in _VALUES and not re.fullmatch(_VALUES[keyword][0], value, re.ASCII):
        raise BadDsn(f'the DSN has an invalid "{keyword}"', f"It must be {_VALUES[keyword][1]}.")
    if keyword != "options" and re.search("=|://", value):  # As in host=db;password=x.
        raise BadDsn("the DSN is malformed")
    return value


def _of_keywords(dsn: str) -> list[tuple[str, str]]:
    pairs, position = [], 0
    while position < len(dsn):
        pair = _PAIR.match(dsn, position)
        # In "user= password=x", libpq would take the second pair for the first one's value.
        if not pair or re.match(r"\w+=", pair[3] or ""):
            raise BadDsn("the DSN is malformed")
        pairs.append((pair[1], re.sub(r"\\(.)", r"\1", pair[2] or pair[3] or "")))
        position = pair.end()
    return pairs


def _of_uri(dsn: str) -> list[tuple[str, str]]:
    uri = _URI.fullmatch(dsn)
    matches = [_HOST.fullmatch(each) for each in uri["hosts"].split(",")] if uri else []
    if not uri or not all(matches):
        raise BadDsn("the DSN is malformed")
    hosts = [(host[1] or host[2] or "", host[3] or "") for host in matches if host]
    given = {keyword: uri[keyword] for keyword in ("user", "password", "dbname")}
    given |= {"host": ",".join(host for host, _ in hosts), "port": ",".join(port for _, port in hosts)}
    pairs = [(keyword, value) for keyword, value in given.items() if value and value.strip(",")]
    query = ["sslmode=require" if each == "ssl=true" else each for each in (uri["query"] or "").split("&")]
    pairs += [each.partition("=")[::2] for each in query if each]
    return [(unquote(keyword), unquote(value)) for keyword, value in pairs]

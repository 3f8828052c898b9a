"""Finds passwords in command lines and SQL statements."""

import re

from memspool.text.redact import rule
from memspool.text.redact.rule import VALUE, Rule, Span, span_of, value_of
from memspool.text.redact.values import is_likely_password, is_mixed, is_ordinary_word, is_reference

# A short flag means a password only to certain programs: `-p` is usually a port.
_PASSWORD_FLAGS = {
    "mysql mysqldump mysqladmin mysqlimport mysqlcheck mariadb mariadb-dump 7z 7za unrar": "-p",
    "sshpass mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh": "-p[ ]?",
    "cypher-shell login": "-p[ ]",
    "sqlcmd bcp zip unzip ipmitool mosquitto_pub mosquitto_sub": "-P[ ]?",
    "redis-cli valkey-cli": "(?:-a|AUTH|auth)[ ]",
    "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami": "-w[ ]?",
    "smbclient rpcclient": r"-U[ ]?[\w\\/.@-]{1,100}%",
    "htpasswd": r"-[a-zA-Z]{0,4}b[a-zA-Z]{0,4}[ ]\S{1,200}[ ]\S{1,100}[ ]",
    "openssl": "(?:-k[ ]|pass:)",
    "curl": r"""(?:-[a-zA-Z]{0,4}[uU][ ]?|--(?:proxy-)?user[ =])["']?[\w.@-]{1,100}:""",
}
# The rest of one command, which may go on over several lines.
_ARGUMENTS = r"(?:\\\r?\n|[^\n|;&]|(?<=\S)[&;](?=\S)){0,400}?(?<=\s)"
_ANY_USER_FLAG = re.compile(rf"""(?<=\s)(?:-u|--user|-a|--auth)[ =]["']?[\w.@-]{{1,100}}:{VALUE}""")
_LONG_FLAG = re.compile(
    r"(?<![\w-])(?:--[a-z-]{0,30}?(?:pass(?:word|wd|phrase)|(?<=-)(?:pass|pwd|pw)|requirepass)"
    rf"|-(?:[Pp]assword|storepass|keypass)|requirepass|masterauth)[ ]{VALUE}"
)
_PIPED = re.compile(
    r"""echo[ ]["']?(?:[\w.-]{1,40}:)?(?P<value>[^\s"'|]{1,200}+)["']?[ ]?\|[ ]?"""
    r"(?:(?:sudo[ ])?chpasswd|sudo[ ]-S|[^\n|]{0,100}?--password-stdin)"
)
_SQL = re.compile(
    r"(?:identified(?:\s{1,9}with\s{1,9}\w{1,40})?\s{1,9}by(?:\s{1,9}password)?\s{1,9}"
    r"|(?:(?:with|encrypted|login|superuser|createdb|(?:user|role)\s{1,9}\S{1,64})\s{1,9}password\s{1,9}"
    r"|password\s{1,9}for\s{1,9}\S{1,100}\s{0,9}=\s{0,9}(?:password\()?"
    r"""|(?-i:\bPASSWORD)(?:\(|\s{1,9}))[EN]?(?=\\{0,3}['"]\S))""" + VALUE,
    re.IGNORECASE,
)
_IS_PORT_OR_FLAG = re.compile(r"[\d.]{1,15}(?::\d{1,5}){1,2}(?:/\w{3})?|-.*").fullmatch
# What stands before a program's name where it is an argument, and is not run.
_IS_ARGUMENT = re.compile(r"(?:(?:--name|-k|install)[ =]|(?<!bin)(?<![.])/)$").search
_TAKES_NO_PASSWORD = re.compile(r"\b(?:docker|podman|git|rsync|sudo)\b").search
_IS_METAVARIABLE = re.compile(r"[A-Z_]+").fullmatch


def _could_be_password(value: str) -> bool:
    return not (is_reference(value) or _IS_PORT_OR_FLAG(value) or _IS_METAVARIABLE(value))


def _after_program(match: re.Match[str]) -> Span | None:
    value = value_of(match)
    if _IS_ARGUMENT(match.string[max(match.start() - 10, 0) : match.start()]):
        return None
    in_a_sentence = is_ordinary_word(value) and not value.startswith("pass")
    return span_of(match) if _could_be_password(value) and not in_a_sentence else None


def _after_user(match: re.Match[str]) -> Span | None:
    """Without a known program, `-u a:b` is as likely to be a user and a group."""
    command = rule.line_before(match.string, match.start())
    return span_of(match) if is_mixed(value_of(match)) and not _TAKES_NO_PASSWORD(command) else None


def _after_long_flag(match: re.Match[str]) -> Span | None:
    """A plain word counts where the command goes on or ends, as a sentence would not."""
    value = value_of(match)
    if not _could_be_password(value):
        return None
    rest = rule.line_after(match.string, match.end())
    in_command = (not rest.strip() or rest.startswith((" -", " \\"))) and value == match["value"]
    plain = len(value) >= 4 and (value.isdigit() or (in_command and not is_ordinary_word(value)))
    return span_of(match) if match["quote"] or is_mixed(value) or plain else None


def _in_statement(match: re.Match[str]) -> Span | None:
    """Things are "identified by" names in English too, so that needs a statement around it."""
    value = value_of(match)
    if is_reference(value):
        return None
    if match[0][:10].lower() == "identified" and not match[0].startswith("IDENTIFIED"):
        statement = match.string[max(match.start() - 200, 0) : match.start()].lower()
        in_sql = any(verb in statement for verb in ("create user", "alter user", "grant "))
        if not in_sql and not (match["quote"] and is_likely_password(value)):
            return None
    return span_of(match) if match["quote"] or not is_ordinary_word(value) else None


def _rule_for(programs: list[str], flag: str) -> Rule:
    pattern = rf"(?<![\w-])(?:{'|'.join(programs)})(?=(?:\.exe)?\s{_ARGUMENTS}{flag}{VALUE})"
    return rule.matching(tuple(programs), pattern, _after_program)


RULES = (
    *(_rule_for(programs.split(), flag) for programs, flag in _PASSWORD_FLAGS.items()),
    rule.matching((" -u", " -a", "--user", "--auth"), _ANY_USER_FLAG, _after_user),
    rule.matching(("pass", "-pw", "masterauth"), _LONG_FLAG, _after_long_flag),
    rule.matching(("chpasswd", "sudo -s", "password-stdin"), _PIPED, _after_program),
    rule.matching(("identified", "password"), _SQL, _in_statement),
)

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memspool.text.redact import redact
from memspool.text.safe import printable, storable
from memspool.text.split import split
from memspool.text.terms import query_terms, terms

KEY = "Zq81" + "x7Lm" * 9


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ('{"api_key": "%s"}', KEY),
        ('{\\"apiKey\\": \\"%s\\"}', KEY),
        ("api_key=%s", "abcdefghij" * 4),
        ("export STRIPE_KEY=%s", KEY),
        ("AWS_SECRET_ACCESS_KEY = '%s'", "wJal/K7MD+" * 4),
        ("my API key is %s.", KEY),
        ("https://example.org/v1?access_token=%s&page=2", KEY),
        ("Authorization: Bearer %s", KEY),
        ("curl -H 'X-API-Key: %s' localhost", KEY),
        ("deploy --token %s --force", KEY),
        ("mysql --password %s db", "hunter2"),
        ('{"output": "$ cat t\\n%s\\ndone"}', "ghp_" + KEY),
        ("**API key:** %s", KEY),
        ("<api_key>%s</api_key>", KEY),
        ("| api_key | %s |", KEY),
        ("API key:\n%s", KEY),
        ("OPENAI_API_KEY_2=%s", KEY),
        ("SECRET_KEY_BASE=%s", KEY),
        ('{"api_keys":["%s"]}', KEY),
        ('{"name":"API_KEY","value":"%s"}', KEY),
        ('stripe_key: str = "%s"', KEY),
        ("Cookie: session=%s; theme=dark", KEY),
        ("Server=db;Pwd=%s;", "swordfish"),
        ("curl -u admin:%s localhost", KEY),
        ("https://%s@example.org/repo.git", KEY),
        ("TELEGRAM_BOT_TOKEN=%s", f"1234567890:{KEY}"),
        ("SECRET_KEY='%s'", f"django-insecure-$x!{KEY}"),
        ("postgres://u:%s@h/db", "p@ss"),
        ("password: %s", "correcthorsebatterystaple"),
        ("api_key=%s", "123e4567-e89b-12d3-a456-426614174000"),
        ("api_key=%s", "test-key-123"),
        ("My API key for Stripe is %s", KEY),
        ('{"auth": "%s"}', KEY),
        ('password: "%s"', f"ab(c{KEY}"),
        ("postgresql://app:%s@db/main", "s3cr3t!"),
        ('{"password": "%s"}', "correct horse battery"),
        ("DB_PASSWORD=%s", "swordfish"),
        ("The wifi password is %s.", "tulip42"),
        ("use %s here", "sk-" + KEY),
        ("use %s here", "ghp_" + KEY),
        ("use %s here", "AKIA" + "ABCDEFGH23456789"),
        ("use %s here", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0abc.c2ln"),
        ("%s done", f"-----BEGIN RSA PRIVATE KEY-----\n{KEY}\n-----END RSA PRIVATE KEY-----"),
        ("%s", f"-----BEGIN PRIVATE KEY-----\n{KEY}\n{KEY}"),
    ],
)
def test_credentials_are_redacted_and_nothing_else(template, secret):
    assert redact(template % secret) == template % "[redacted]"


@pytest.mark.parametrize(
    "text",
    [
        "The shed key is blue",
        "def as_uri(include_password=False): return connect(password=spec.secret)",
        "The --password flag is deprecated. The password is 8-20 characters",
        "Password: (leave blank). Reset password: https://example.com/reset2",
        "if password==other: second-pass: 95.2%; the mountain-pass is 2757m high",
        "Credentials: MBA/PhD/CPA. Authorization: Basic authentication is used",
        "http://localhost:3000?email=ann@example.com; docker run -u 1000:1000",
        "The token is ERC-20-compatible; license key: GPL-3.0-or-later",
        "PRIMARY_KEY = 'order_id2'; use sk-learn-compatible-API-wrappers",
        "cache_key: 4f2a9c1e0b7d4f2a9c1e0b7d4f2a9c1e; token = getUserAuthTokenFromCacheStore",
        "the key to internationalization; key: src/v2/components/Table2Row3Cell.tsx",
        "The secret is patience, and the password is wrong.",
        "Token: something the tokenizer emits. max_tokens=4096, total_token: 123456789",
        "I forgot my password yesterday; my password reset failed",
        'api_key = os.environ["OPENAI_API_KEY"]',
        "token = get_token(user)\npassword = input()\nconnect(password=password, api_key=api_key)",
        "api_key: ${MY_KEY}\npassword: <your password>\ndef login(password: str)",
        "commit 4f2a9c1e0b7d4f2a9c1e0b7d4f2a9c1e0b7d4f2a",
        "the id 123e4567-e89b-12d3-a456-426614174000",
        "a task-oriented-dialogue-system-for-everyone, and sk-learn-compatible-estimators-only",
        "The bearer of bad news; see http://localhost:8080/a@b and private_key: ~/.ssh/id_ed25519",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert redact(text) == text


def test_redacted_json_is_still_json():
    fields = {"token": KEY, "password": "a b", "nested": json.dumps({"secret": KEY})}
    assert json.loads(redact(json.dumps(fields)))["nested"] == '{"secret": "[redacted]"}'


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        ("She bought two bikes", "buy a bike"),
        ("Мою кошку зовут Мурка", "кошка"),
        ("Ёлка стоит", "елки"),
        ("백업 서버는 이층에 있다", "서버가"),
        ("집에 간다", "집은"),
        ("备份服务器在二楼", "服务器"),
        ("我的猫很胖", "猫"),
        ("サーバーは二階です", "サーバー"),
        ("เซิร์ฟเวอร์อยู่ชั้นสอง", "เซิร์ฟเวอร์"),
        ("मेरी बिल्लियों का नाम", "बिल्ली"),
        ("Łukasz and Søren", "lukasz"),
        ("Will is a vet", "Who is Will?"),
        ("Le Café Müller", "cafe muller"),
        ("ＰＯＲＴ８４４３", "port8443"),
    ],
)
def test_word_forms_meet(stored, asked):
    assert set(query_terms(asked)) & set(terms(stored))


@given(st.text())
def test_terms_hold_nothing_that_a_query_language_could_read(text):
    assert all(c.isalnum() or not c.isascii() for term in terms(text) for c in term)
    assert all(term.split() == [term] for term in terms(text))


@given(st.text(st.sampled_from("ab .\n。")), st.integers(1, 30))
def test_splitting_loses_nothing(text, limit):
    parts = split(text, limit)
    assert "".join(parts) == text
    assert all(len(part) <= limit for part in parts)


def test_splitting_prefers_the_end_of_a_sentence():
    assert split("One two three. Four five six", 22) == ["One two three. ", "Four five six"]


def test_unsafe_characters():
    assert storable("a\x00b\ud800c\ud83d\ude00") == "a\ufffdb\ufffdc😀"
    assert printable("\x1b[2Jred\r\nnext\ttab") == "\\x1b[2Jred\nnext\ttab"

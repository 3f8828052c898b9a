"""What redaction takes out of commands, settings and sentences, and what it leaves of code."""

import json

import pytest

from memspool.text.redact import is_credential, redact

RANDOM = "Zq81x7LmT4vB9cKd2RwY6hNs3PfJ8gUe5AoX0iMz"
UUID = "550e8400-e29b-41d4-a716-446655440000"

WITH_ANY_PASSWORD = """
**Password:** §
**Password**: §
- **Admin password:** `§`
*Password*: §
__Password:__ §
Password: **§**
`password`: §
<b>Password:</b> §
<password>§</password>
| Password | § |
login with user ann and password §
user.set_password("§")
DB_PASSWORD_PROD=§
Password - §
Password (admin): §
my password for the router is §
The password to the guest network at home is §, I think
I changed my password to §.
my password's §
password for ann@example.org: §
§ is my wifi password
user: ann pass: §
Мой пароль: §
пароль от роутера — §
Das Passwort ist §
Mein WLAN-Kennwort lautet §.
Mon mot de passe est §
Mot de passe : §
Mi contraseña es §
A minha senha é §
La password è §
Mijn wachtwoord is §
Moje hasło to §
İşte şifrem: §
我的密码是§。
密码：§
パスワードは§です
비밀번호는 §입니다
"""
WITH_A_WORD_TOO = """
POSTGRES_PASSWORD: §
      - MYSQL_ROOT_PASSWORD=§
  password: §
PGPASSWORD=§ psql -h db
SMTP_PASS=§
JWT_SECRET: §
spring.datasource.password=§
host=db password=§ sslmode=require
https://example.org/?user=ann&password=§&next=1
CREATE USER app WITH PASSWORD '§'
alter role app with encrypted password '§';
CREATE ROLE app LOGIN PASSWORD '§' VALID UNTIL 'infinity';
CREATE USER 'app'@'%' IDENTIFIED BY '§';
alter user app identified with caching_sha2_password by '§';
CREATE USER app IDENTIFIED BY §;
CREATE LOGIN app WITH PASSWORD = N'§';
SET PASSWORD FOR 'app'@'db' = PASSWORD('§');
mysql -p§
mysqldump -h db -u root -p'§' shop > shop.sql
sshpass -p § ssh ann@host
docker login -u ann -p § registry.example.org
redis-cli -h cache -a § ping
mongosh -u ann -p §
sqlcmd -S db -U sa -P "§"
ldapsearch -x -D cn=admin -w §
htpasswd -bc .htpasswd ann §
openssl rsa -in a.pem -passin pass:§
keytool -list -storepass §
tool --db-password § --verbose
curl -s https://example.org -u ann:§
echo 'ann:§' | chpasswd
requirepass §
"""
ORDINARY = f"""
pw = input("Password: "); name = input("Name: ")
pw = getpass('Enter password: ') if ask else config['pw']
url = "?password=" + quote(pw) + "&user=" + name
labels = ["Password:", "Name:"]
--- PASS: TestParseV2
--- PASS: TestLogin42 (0.00s)
PASS: test_utf8_round_trip2
PASS=12 FAIL=0
first_pass=enabled
docker run -u node:node app
docker exec --user www-data:www-data app ls
podman run -u app1:staff2 image
rsync -u backup:files here
connect(password=db_pw)
connect(host=host, password=secret, port=5432)
connect(password=pw2)
    password=credentials,
self.password = new_password1
password = settings.DB_PASSWORD
password = hash_password(raw, salt)
password = rot13(raw)
DB_PASSWORD = os.getenv("DB_PASSWORD")
DB_PASSWORD=$(cat /run/secrets/db)
POSTGRES_PASSWORD: ${{POSTGRES_PASSWORD}}
POSTGRES_PASSWORD_FILE: /run/secrets/db
password: req.body.password,
token = oauth2_token
token = base64Token
secret = s3_secret_v2
api_key=self.keys.primary2
encryption key: AES-256-GCM
signing key: Ed25519PrivateKey
secret: HMAC-SHA256
encryption_key = "ChaCha20-Poly1305"
password: argon2id
The password is PBKDF2-HMAC-SHA256 hashed
password: Vec<u8>
password: &[u8],
password: Option<String>,
password: Uint8Array;
    password: SecretStr
    password: string
password VARCHAR(255) NOT NULL,
token: OAuth2Token
credentials: Optional[SMTPAuthenticationSettingsModel] = None
"key": "{UUID}"
<Row itemKey="{UUID}" />
"password": "Your password is too short"
**Password:** required
| password | string | At least 8 characters |
The password for the router is on the sticker
The password reset is 24h after the request, see AUTH-1234
The password for user42 is wrong
Das Passwort ist falsch
Пароль: не менее 8 символов
mysql -u root -p shop
mysql -P3306 -h db
docker run --name mysql -p3306:3306 mysql
find /var/lib/mysql -print
DB_PASSWORD: SecretStr
user_pass = "%s:%s" % (user, password)
mkdir -p build2 && ssh -p2222 host
usage: tool --password PASSWORD
Each row is identified by 'id2'
CREATE USER app WITH PASSWORD '%s'
the xai-sdk-python-client-library
https://hooks.slack.com/services/YOUR/WEBHOOK/PATH
"""


def lines(text):
    return text.strip("\n").split("\n")


def assert_only_the_secret_goes(template, secret):
    text, expected = template.replace("§", secret), template.replace("§", "[redacted]")
    assert redact(text) == expected
    assert redact(f"Notes\n{text}\nMore notes") == f"Notes\n{expected}\nMore notes"
    assert redact(expected) == expected


@pytest.mark.parametrize(
    "template",
    [
        *lines(WITH_ANY_PASSWORD),
        "Password:\n§",
        "- name: DB_PASSWORD\n  value: §",
        "| User | Password |\n|---|---|\n| ann42x | § |",
        "### Password\n\n```\n§\n```",
    ],
)
def test_a_password_in_a_sentence_or_in_markup_goes(template):
    for password in ("Tulip42!x", "Tulip42x", "hunter2"):
        assert_only_the_secret_goes(template, password)


@pytest.mark.parametrize("template", lines(WITH_A_WORD_TOO))
def test_in_a_setting_or_a_command_even_a_plain_word_goes(template):
    for password in ("Tulip42!x", "Tulip42x", "supersecret"):
        assert_only_the_secret_goes(template, password)


@pytest.mark.parametrize(
    "password",
    [
        "Tulip42(x",
        "Tulip(42x",
        "Tulip42[x]",
        "Tu;lip,42",
        "$Tulip42x",
        "*Tulip42",
        "{Tul!p42",
        "a_b_c",
    ],
)
def test_a_password_goes_whole_whatever_signs_it_has(password):
    assert_only_the_secret_goes("DB_PASSWORD=§", password)


@pytest.mark.parametrize(
    ("template", "token"),
    [
        ("use § here", f"123456789:AA{RANDOM[:33]}"),
        ("https://api.telegram.org/bot§/getMe", f"123456789:AA{RANDOM[:33]}"),
        ("https://hooks.slack.com/services/§", f"T01234567/B01234567/{RANDOM[:24]}"),
        ("https://discord.com/api/webhooks/§", f"123456789012345678/{RANDOM}"),
        ("https://a.blob.core.windows.net/b?sv=1&sig=§&sp=r", RANDOM),
        ("use § here", f"SG.{RANDOM[:22]}.{RANDOM}"),
        ("use § here", f"M{RANDOM[:23]}.{RANDOM[:6]}.{RANDOM[:27]}"),
        *(
            ("use §.", prefix + RANDOM)
            for prefix in ("xai-", "ya29.", "pplx-", "r8_", "dop_v1_", "shpat_", "hvs.", "GOCSPX-")
        ),
        ("HEROKU_KEY=§", UUID),
        ('{"token": "§"}', UUID),
    ],
)
def test_a_vendors_token_goes(template, token):
    assert_only_the_secret_goes(template, token)


@pytest.mark.parametrize("text", lines(ORDINARY))
def test_what_only_names_a_credential_stays(text):
    assert redact(text) == text


def test_a_tools_output_is_still_json():
    output = "DB_PASSWORD=Tulip42(x\nPOSTGRES_PASSWORD: supersecret\n$ mysql -pTulip42x\nDone"
    assert json.loads(redact(json.dumps({"output": output}))) == {"output": redact(output)}
    assert redact(output).count("[redacted]") == 3


def test_a_field_is_judged_like_text():
    assert is_credential("Passwort", "supersecret")
    assert is_credential("password", "Tulip42(x")
    assert is_credential("api_key", UUID)
    assert not is_credential("key", UUID)
    assert not is_credential("encryption_key", "AES-256-GCM")


@pytest.mark.parametrize(
    ("start", "secret", "end"),
    [
        ("HOST: db1\nUSER: ann\nPASS: ", "Tulip42x", ""),
        ("PASS: ", "a8f5f167f44f4964e6c998dee827110c", ""),
        ("https://x.test/?token=", "correct_horse9", "&a=1"),
        ("https://x.test/?a=1&client_secret=", "correct_horse9", ""),
        ("x-api-key: ", "summer.2024", ""),
        ("my password is ", "Summer<3x9", ""),
    ],
)
def test_a_secret_that_looks_a_little_like_code_goes(start, secret, end):
    assert redact(start + secret + end) == f"{start}[redacted]{end}"

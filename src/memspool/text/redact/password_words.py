"""The word for a password, in the languages that redaction knows."""

import re

# These may end a longer name, as in `dbPassword` and `WLAN-Passwort`, and may take an ending.
_WORDS = (
    *("password", "passwd", "passphrase", "passcode", "passwort", "kennwort", "wachtwoord"),
    *("mot de passe", "contraseña", "contrasena", "contrasenya", "palavra-passe", "lösenord"),
    *("passord", "adgangskode", "kodeord", "salasana", "hasło", "haslo", "heslo", "jelszó"),
    *("jelszav", "lozinka", "şifre", "kata sandi", "kata laluan", "mật khẩu", "парол", "лозинка"),
    *("κωδικός", "סיסמה", "סיסמא", "كلمة المرور", "كلمة السر", "رمز عبور", "पासवर्ड", "รหัสผ่าน"),
    *("密码", "密碼", "口令", "パスワード", "暗証番号", "비밀번호", "비번", "패스워드"),
)
# These are parts of other words too, so they count only as whole words.
_SHORT_WORDS = ("senha", "clave", "parola", "parolă", "geslo", "sifre", "mdp", "pwd", "pw", "pass")

NAME = (
    rf"(?:{'|'.join(_WORDS)})(?:[а-яa-z]{{1,2}}(?![a-z]))?"
    rf"|(?<![a-z])(?:{'|'.join(_SHORT_WORDS)})(?![a-z])"
)
STARTS = ("pass", *(word for word in (*_WORDS, *_SHORT_WORDS) if not word.startswith("pass")))

is_password_name = re.compile(
    rf"(?:{'|'.join(_WORDS)}|senha|_pass|_pwd|(?-i:\bPASS|\bPwd))$", re.IGNORECASE
).search
# These have other meanings: a test's result, a compiler's pass, a working directory, a keyword.
is_ambiguous = re.compile(r"pass|pwd?|clave|mdp|geslo", re.IGNORECASE).fullmatch

"""Removes credentials from free text, in time that is linear in its length.

Each rule yields the spans to replace, and runs only if the text contains one of its keywords. Kubernetes messages use
the same words in prose, as in `failed to fetch token: unexpected status`, so a rule also checks the form of the value.
"""

import re
from collections.abc import Iterator

from gpustall.core.patterns import compile_lazily

REDACTED = "redacted"
# A name or a value is classified by this many characters, which bounds the work for each keyword.
_MAX_INSPECTED_LENGTH = 128

# The start, the end and the replacement.
type _Span = tuple[int, int, str]

_KEYWORDS = ("pass", "pwd", "token", "secret", "key", "auth", "credential", "sig", "cookie", "dockerc", "jwt")
_KEYWORD = compile_lazily(f"(?:{'|'.join(_KEYWORDS)})[a-z0-9_.-]*+")
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_.-"
_NAME_WORD = compile_lazily(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These match the end of a name whose words are joined by spaces.
_PASSWORD_NAME = compile_lazily(
    r"(?:pass ?(?:word|wd|phrase)|\w (?:pass|pwd)|docker ?(?:config ?json|cfg)|(?:client|app) ?secret"
    r"|(?:api|access|secret|private|account|license|encryption|signing|auth|master|session|client|shared|subscription"
    r"|app|storage|ssh|admin|wandb) ?key)$"
)
_TOKEN_NAME = compile_lazily(
    r"(?:token|secret|credentials?|authorization|cookie|\b(?:auth|jwt|pass|pwd|sig|signature))$"
)
_ENCODING_SUFFIX = compile_lazily(r"(?: (?:value|data|base|b|string|hash))+$")
# Names that refer to a credential, and a tokenizer's special tokens.
_PUBLIC_NAME = compile_lazily(
    r"\b(?:file|path|dir|name|ref|id|url|uri|endpoint|type|mode|ttl|limit|count|length|enabled|namespace)$"
    r"|\b(?:eos|bos|pad|unk|sep|cls|mask|per|max|first|pull|public|topology|label|no) (?:token|secret|key)$"
)
_ENVIRONMENT_WORDS = frozenset({"password", "passwd", "token", "secret", "apikey", "key"})

# What follows a name: `=`, `:` or `=>`, the `value` field of an environment variable, the end of an XML tag, the
# comma in a list of arguments, or a space.
_SEPARATOR = compile_lazily(
    r"""(?P<quote>\\{0,8}["'])?+(?:
        (?P<field>,?(?:\s|\\n){0,40}+\\{0,8}["']?[Vv]alue\\{0,8}["']?[:=][ \t]{0,8}+)
        |\]?[ \t]{0,40}+(?:(?P<equals>=>?|%3[Dd])|(?P<colon>:))[ \t]{0,40}+(?:[|>]-?(?:\s|\\n){1,40}+)?
        |(?P<tag>>)
        |(?(quote),[ ]?|[ \t]{1,8}+(?:is[ ])?)
    )(?P<scheme>\[?(?i:bearer|basic|token|negotiate)[ ](?=\S))?""",
    re.VERBOSE,
)
_OPENING_QUOTE = compile_lazily(r"""(?:\[|[bu](?=["']))?(\\{0,8}["'])""")
_UNQUOTED_VALUE = compile_lazily(r"""(?:[^\s"'\\]|\\(?![\\nrtu"']))++""")
_QUERY_VALUE = compile_lazily(r"""[^\s"'\\&]++""")
_TAG_VALUE = compile_lazily(r"[^\s<]++")
_COOKIE_VALUE = compile_lazily(r"""[^\s"'\\]++(?:(?<=;) [^\s"'\\]++)*+""")
_CLOSING_PUNCTUATION = ".,;:)]}"
_PLACEHOLDER = compile_lazily(
    rf"(?i:{REDACTED}\b.*|true|false|none|null|nil|<[\w -]*>|\W*)|\$[({{].*|\$[A-Z_]+|(?:map)?[{{\[].*", re.DOTALL
)
_PROSE_WORD = compile_lazily(r"[A-Z]?[a-z]{1,19}(?:[A-Z][a-z]{1,19})*|[A-Z]{2,5}|[a-z]+\d{1,3}(?=:)")
_MESSAGE_WORDS = frozenset(
    """a an and or the is was has for from in to with must cannot can could not no flag option argument error failed
    failure invalid missing required empty expired denied forbidden unauthorized unknown unexpected unable incorrect
    timeout eof rpc get post authentication permission secret secrets""".split()  # noqa: SIM905
)
_HEXADECIMAL = compile_lazily(r"[0-9a-f-]{32,}")
_BASE64 = compile_lazily(r"[\w+/=.~%-]{12,}")
# A lower-case letter or a digit, followed by a capital that does not start a word; or digits inside a word.
_RANDOM_SEQUENCE = compile_lazily(r"[a-z0-9][A-Z](?![a-z]{2})|[A-Za-z]\d+[A-Za-z]")
_PATH_OR_LABEL = compile_lazily(r"[a-z_-]+|[a-z0-9_.~-]*[/.][a-z0-9_./-]*")

_URL_USER = compile_lazily(
    # A password can contain a slash and an @, unlike a port. An image's digest also follows an @.
    r"""://([^\s/:"\[]{0,128}+:(?!\d{1,5}(?:[/,;')]|\b:))[^\s"]{1,256}@(?!sha\d+:)|[^\s/"]*@)"""
)
_KNOWN_TOKEN = compile_lazily(
    r"""(?=[hgnsrdwpxyAe])(?:(?<![A-Za-z0-9])|(?<=\\n))(?:
        (?:hf|gh[pousr]|npm|[sr]k_live)_[A-Za-z0-9]{16,}+
        |(?:github_pat_|glpat-|nvapi-|dckr_pat_|wandb_v1_|pypi-AgE|xox[abeprs]-|hvs\.|ya29\.|sha256~|AIza)[\w-]{16,}+
        |sk-(?:(?=[\w-]{0,40}[A-Z])[\w-]{20,}+|[0-9a-f]{32,}+)
        |A[KS]IA[A-Z0-9]{16}\b
        |eyJ[\w-]{16,}+(?:\.[\w-]++){0,4}
    )""",
    re.VERBOSE | re.ASCII,
)
# Each match of _KNOWN_TOKEN contains one of these. Searching for them is several times as fast.
_TOKEN_HINTS = ("_", "glpat-", "nvapi-", "pypi-", "xox", "hvs.", "ya29", "~", "AIza", "sk-", "IA", "eyJ")
_PEM_BOUNDARY = compile_lazily(r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_PEM_BODY = compile_lazily(r"[A-Za-z0-9+/=\s\\]++")
# In each pattern, the first group is the credential. The keywords are in lower case.
_POSITIONAL_RULES = (
    ("bearer ", compile_lazily(r"(?i)\bbearer ((?=[a-z]{0,15}[\d_]|[\w.~+/-]{16})[\w.~+/-]{6,}+=*+)")),
    (
        "-u",
        compile_lazily(
            r"""(?<!\w)-(?:u|-user|-proxy-user)[ ="',\\]{0,8}+(?!system:|\d+:\d)[\w.@-]{0,128}+:([^\s"'\\]++)"""
        ),
    ),
    (" -p", compile_lazily(r"""\b(?:login|sshpass|mysql\w{0,8}|mariadb)\b[^\n|;]{0,200}? -p ?["']?([^\s"'\\]++)""")),
    ("redis-cli", compile_lazily(r"""redis-cli\b[^\n|;]{0,200}? -a ["']?([^\s"'\\]++)""")),
    ("wandb login", compile_lazily(r"wandb login (?:--\w{1,20} )?([\w-]{20,}+)")),
    ("@tcp(", compile_lazily(r"\w:([^\s:]{1,128})@tcp\(")),
    ("hooks.slack.com", compile_lazily(r"hooks\.slack\.com/\w{1,20}/([\w/]++)")),
)


def redact_credentials(text: str) -> str:
    """Returns `text` with each credential replaced by REDACTED, and without the user information of URLs."""
    if not (spans := sorted(_iter_spans(text))):
        return text
    parts: list[str] = []
    position = 0
    for start, end, replacement in spans:
        if start >= position:
            parts += text[position:start], replacement
        position = max(position, end)
    return "".join([*parts, text[position:]])


def _iter_spans(text: str) -> Iterator[_Span]:
    # Each character keeps its index, which `str.lower` does not guarantee outside ASCII.
    lowered = (text if text.isascii() else text.encode("ascii", "replace").decode()).lower()
    if any(map(lowered.__contains__, _KEYWORDS)):
        yield from _iter_named_values(text, lowered)
        if "private key" in lowered:
            yield from _iter_private_keys(text)
    if "@" in text:
        yield from ((*match.span(1), "") for match in _URL_USER.finditer(text))
    if any(map(text.__contains__, _TOKEN_HINTS)):
        yield from ((*match.span(), REDACTED) for match in _KNOWN_TOKEN.finditer(text))
    for keyword, pattern in _POSITIONAL_RULES:
        if keyword in lowered:
            yield from ((*match.span(1), REDACTED) for match in pattern.finditer(text))


def _iter_private_keys(text: str) -> Iterator[_Span]:
    """Yields the body of each PEM private key, including one whose start or end was truncated."""
    position, is_in_key = 0, False
    for boundary in _PEM_BOUNDARY.finditer(text):
        start = boundary.start()
        if is_in_key:
            yield position, start, REDACTED
        elif boundary[1] == "END" and (body := _PEM_BODY.match(text[position:start][::-1])):
            yield start - body.end(), start, REDACTED
        position, is_in_key = boundary.end(), boundary[1] == "BEGIN"
    if is_in_key:
        yield position, len(text), REDACTED


def _iter_named_values(text: str, lowered: str) -> Iterator[_Span]:
    """Yields the values that follow the name of a credential."""
    position = 0
    while keyword := _KEYWORD.search(lowered, position):
        position = keyword.end()
        if not (separator := _SEPARATOR.match(text, position)):
            continue
        window_start = max(keyword.start() - _MAX_INSPECTED_LENGTH, 0)
        name_start = window_start + len(lowered[window_start : keyword.start()].rstrip(_NAME_CHARACTERS))
        name, prefix = text[name_start:position], lowered[max(name_start - 12, 0) : name_start]
        if prefix.endswith("\\"):
            # The name follows an escape sequence, such as a newline, or the ampersand of a URL in Go's JSON.
            name, prefix = (name[5:], "&") if name.startswith("u0026") else (name[1:], "")
        start, end = _find_value(text, separator, name, prefix, separator.end() + _MAX_INSPECTED_LENGTH)
        if start < end and _is_credential(name, prefix, separator, text[start:end], text[end : end + 2]):
            start, position = _find_value(text, separator, name, prefix, len(text))
            yield start, position, REDACTED


def _find_value(text: str, separator: re.Match[str], name: str, prefix: str, limit: int) -> tuple[int, int]:
    """Returns the span of the value after `separator`, without its quotes. It ends at or before the index `limit`."""
    start = separator.end()
    if quote := _OPENING_QUOTE.match(text, start):
        start = end = quote.end()
        while (end := text.find(quote[1], end, limit)) > start and text[end - 1] == "\\":
            end += 1
        return start, min(limit, len(text)) if end < 0 else end
    if separator["tag"]:
        pattern = _TAG_VALUE
    elif prefix.endswith(("?", "&", "&amp;")):
        pattern = _QUERY_VALUE
    else:
        pattern = _COOKIE_VALUE if name.lower().endswith("cookie") else _UNQUOTED_VALUE
    match = pattern.match(text, start, limit)
    return start, start + len(match[0].rstrip(_CLOSING_PUNCTUATION)) if match else start


def _is_credential(name: str, prefix: str, separator: re.Match[str], value: str, suffix: str) -> bool:
    """Returns whether `value` is a credential. `prefix` precedes `name`, and `suffix` follows `value`."""
    words = " ".join(_NAME_WORD.findall(name[-_MAX_INSPECTED_LENGTH:])).lower()
    if words == "key" and prefix.endswith(("api ", "access ", "license ")):
        words = "api key"
    words = _ENCODING_SUFFIX.sub("", words)
    if _PLACEHOLDER.fullmatch(value) or _PUBLIC_NAME.search(words):
        return False
    is_flag, is_quoted = name.startswith("-"), bool(_OPENING_QUOTE.match(separator.string, separator.end()))
    is_assignment = bool(separator["equals"] or separator["field"] or separator["tag"])
    is_variable = name.isupper() and "_" in name and not _ENVIRONMENT_WORDS.isdisjoint(words.split())
    is_password = is_variable or bool(_PASSWORD_NAME.search(words))
    if not (is_password or _TOKEN_NAME.search(words)):
        if not words.endswith("key"):
            return False
        if is_flag and not _PATH_OR_LABEL.fullmatch(value):
            return not value.startswith("-")
        return _is_random(value) or (is_assignment and prefix.endswith(("?", "&")))
    if not is_password and value.isdecimal() and len(value) <= 5:
        # A status code, or the quantity of a resource.
        return False
    if is_assignment:
        return name not in ("PWD", "OLDPWD")
    if not (is_flag or separator["colon"]) or prefix.endswith("/"):
        # The name is in prose, or is that of an object, as in `Pod ml/refresh-token: ...`.
        return _is_random(value)
    if separator["colon"] and (separator["quote"] or (separator["scheme"] and words.endswith("authorization"))):
        return value.lower() not in _MESSAGE_WORDS
    if value.startswith("-") or (value.lower() in _MESSAGE_WORDS and not is_quoted):
        return False
    if is_flag or (is_password and suffix[:1] != ":"):
        return True
    if separator.end() - separator.start() == 1 and not is_quoted:
        # Without a space, as in `token-service:8080` or `system:serviceaccount:auth:default`.
        return _is_random(value)
    return not _is_prose(value, suffix)


def _is_prose(value: str, suffix: str) -> bool:
    """Returns whether `value` is the first word of a wrapped error, as in `token: dial tcp`."""
    if suffix.startswith(":"):
        return not _is_random(value)
    return suffix.startswith((" ", ",", "'t")) and bool(
        _PROSE_WORD.fullmatch(value.replace("-", "")) or value.startswith("/")
    )


def _is_random(value: str) -> bool:
    """Returns whether `value` looks generated, unlike the name of an object, a label or a variable."""
    if _HEXADECIMAL.fullmatch(value):
        return value.count("-") <= 4
    has_both_cases = not (value.islower() or value.isupper())
    return has_both_cases and bool(_BASE64.fullmatch(value) and _RANDOM_SEQUENCE.search(value))

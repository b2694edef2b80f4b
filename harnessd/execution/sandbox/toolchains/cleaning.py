"""Makes a tool's settings fit for a confined child: no credentials, no shared cache, and no proxy out of reach."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

from harness_protocol import bounded_toml
from harness_protocol.redaction import redact
from harness_protocol.secret_names import NOT_SECRET, secrecy_of, words_of
from harnessd.execution import environment
from harnessd.execution.sandbox.variables import without_passwords

# `lines` is any file of `key = value` or `key value`, such as .npmrc, pip.conf and Go's env.
# `xml` is Maven's or NuGet's. A `script` is code, such as Gradle's init scripts, and `properties` are Gradle's too.
Format = Literal["lines", "toml", "yaml", "json", "xml", "script", "properties", "bundler"]

# Keys are compared as their words, joined in lower case: `cache-dir`, `cacheDir` and `CACHE_DIR` are all `cachedir`.
_LOGIN_KEYS = re.compile(
    r"(?:npm)?auth(?:ident)?|httpbasic|pypitoken|(?:client|ssl)+cert(?:key)?|keyfile|otp|goauth"
    r"|(?:global)?credentialproviders?"
)
_WRITTEN_PLACES = frozenset(
    """cache cachedir cachefolder storedir statedir globalfolder logsdir log tmp pkgsdirs datadir gopath gobin gocache
    gomodcache gotmpdir localrepository globalpackagesfolder repositorypath""".split()
)
_READ_PLACES = frozenset(
    """cert cafile cainfo sslcainfo sslcapath sslverify cafilepath httpscafilepath findlinks constraint directory
    localregistry bundlesslcacert""".split()
)
# Elements of Maven's and NuGet's settings that hold nothing but logins.
_LOGIN_ELEMENTS = frozenset("servers username packagesourcecredentials apikeys clientcertificates".split())
# Maven, Gradle and Bundler keep passwords under any name, so only what is known to be harmless is kept.
_MIRROR_PROPERTY = re.compile(
    r"(?i)([\w.-]*(?:mirror|repo|maven|nexus|artifactory)[\w.-]*)\s*[=:]\s*(https?\\?://\S+)"
)
_SWITCH = re.compile(r"true|false|\d{1,2}(?:\.\d+)*")
_BUNDLER_KEYS = re.compile(r"BUNDLE_(?:MIRROR__.+|SSL_CA_CERT|SSL_VERIFY_MODE|JOBS|RETRY|TIMEOUT)")
_LOGIN_IN_A_SCRIPT = re.compile(r"(?i)credential|passw|passphrase|token|secret|auth|(?:api|access).?key")
_PROXY_KEYS = frozenset(["proxy", "httpproxy", "httpsproxy", "proxyservers"])
_PROXY_VARIABLE = re.compile(r"(?i)(?:pip|npm_config|yarn|cargo)_(?:https?_)?proxy")
_SETTING = re.compile(r"""\s*(?:export\s+)?("[^"]*"|[^\s=]+)(?:\s*=\s*|\s+)(.*)""")
_VARIABLE_ALONE = re.compile(r"\$\{(\w+)\??\}")
_MAX_CERTIFICATE_BYTES = 4 * 1024 * 1024


class Cleaner:
    """Cleans the settings for one child, and notes what it meets in them. `passed` are the child's variables."""

    def __init__(self, home: Path, passed: Mapping[str, str], *, is_proxied: bool) -> None:
        self.named_paths: list[Path] = []  # certificates, and folders of packages
        self.proxy: dict[str, str] = {}
        self.credentials_met = 0
        self._home = home
        self._passed = passed
        self._is_proxied = is_proxied

    def clean_file(self, text: str, file_format: Format) -> str:
        """Return a config with only its harmless settings. One that cannot be parsed becomes empty."""
        if file_format == "lines":
            return self._clean_lines(text)
        if file_format == "script":
            return self._clean_script(text)
        if file_format == "properties":
            return self._clean_properties(text)
        # Such as an old token that was commented out.
        comments = "\n".join(re.findall(r"(?m)(?:^|\s)#+(.*)", text))
        self._clean_comment(comments)
        try:
            if file_format == "toml":
                # This and `yaml` cost a megabyte each, and most users have no such file.
                import tomlkit

                return tomlkit.dumps(self._clean_table(bounded_toml.loads(text)))
            if file_format in ("yaml", "bundler"):
                return self._clean_yaml(text, file_format)
            if file_format == "xml":
                return self._clean_xml(text)
            return json.dumps(self._clean_table(json.loads(text)))
        except (ValueError, RecursionError, ElementTree.ParseError):
            self.credentials_met += 1
            return ""

    def clean_variables(self, env: Mapping[str, str]) -> dict[str, str | None]:
        """Return the changes to those variables that give a single tool a proxy."""
        names = filter(_PROXY_VARIABLE.fullmatch, env)
        return {name: None for name in names if self.clean_value("proxy", env[name]) is None}

    def clean_value(self, key: str, value: Any) -> Any:
        """Return the value that a setting has for the child, or None if it is left out."""
        # As in npm's `//host/path/:_authToken`.
        key = key.strip('"').rpartition(":")[2]
        name = "".join(words_of(key))
        if name in _WRITTEN_PLACES and isinstance(value, str | list):
            return None
        if name in _PROXY_KEYS and self._note_proxy(value) and self._is_proxied:
            return None
        if _names_a_credential(key, value) and not self._is_harmless(value):
            self.credentials_met += 1
            return None
        if isinstance(value, dict):
            return self._clean_table(value)
        if isinstance(value, list):
            return [item for item in (self.clean_value(key, item) for item in value) if item is not None]
        if not isinstance(value, str):
            return value
        if name in _READ_PLACES:
            value = self._note_place(value)
        return self._clean_text(value)

    def _clean_table(self, table: object) -> dict[Any, Any]:
        if not isinstance(table, dict):
            raise ValueError("not a table")
        cleaned = {key: self.clean_value(str(key), value) for key, value in table.items()}
        return {key: value for key, value in cleaned.items() if value is not None and _is_plain(str(key))}

    def _clean_yaml(self, text: str, file_format: Format) -> str:
        import yaml

        try:
            settings = yaml.safe_load(text) or {}
            if file_format == "bundler":
                return self._clean_bundler(settings)
            return yaml.safe_dump(self._clean_table(settings), sort_keys=False)
        except yaml.YAMLError as error:
            raise ValueError("not YAML") from error

    def _clean_lines(self, text: str) -> str:
        kept = []
        # As in pip.conf, where an indented line with no key goes on with the value above it.
        for entry in re.split(r"\n(?![ \t]+(?![\w-]+\s*=)[^\s#;])", "\n".join(text.splitlines())):
            line = entry.strip()
            setting = _SETTING.fullmatch(line.replace("\n", " "))
            if line.startswith(("#", ";")):
                self._clean_comment(line.lstrip("#; "))
            elif not setting:
                kept.append(self._clean_text(line))
            else:
                old = setting[2].strip("\"'")
                new = self.clean_value(setting[1].removesuffix(":"), old)
                if new is not None:
                    kept.append(self._clean_text(setting[0].replace(old, new)))
        return "".join(f"{line}\n" for line in kept if line)

    def _clean_script(self, text: str) -> str:
        """Keep a script whole, or else not at all, since a part of it may not run."""
        if _is_plain(text) and not _LOGIN_IN_A_SCRIPT.search(text):
            return text
        self.credentials_met += 1
        return ""

    def _clean_properties(self, text: str) -> str:
        # What is left out may be a credential.
        self.credentials_met += 1
        mirrors = filter(None, (_MIRROR_PROPERTY.fullmatch(line.strip()) for line in text.splitlines()))
        urls = {mirror[1]: self.clean_value(mirror[1], mirror[2].replace("\\", "")) for mirror in mirrors}
        return "".join(f"{key}={url}\n" for key, url in urls.items() if url)

    def _clean_bundler(self, settings: object) -> str:
        """Write the lines by hand, since Bundler reads only a small part of YAML."""
        if not isinstance(settings, dict):
            raise ValueError("not a table")
        known = {key: str(value) for key, value in settings.items() if _BUNDLER_KEYS.fullmatch(str(key))}
        self.credentials_met += len(settings) - len(known)
        lines = [f"{key}: {json.dumps(value)}\n" for key, value in self._clean_table(known).items()]
        return "".join(["---\n", *lines])

    def _clean_xml(self, text: str) -> str:
        if "<!DOCTYPE" in text:
            raise ValueError("it may define entities")
        # A comment may hold an old password.
        self.credentials_met += text.count("<!--")
        root = ElementTree.fromstring(text.lstrip())
        root.attrib.clear()
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        self._clean_children(root)
        return ElementTree.tostring(root, encoding="unicode")

    def _clean_children(self, parent: ElementTree.Element) -> None:
        parent[:] = [element for element in parent if self._clean_element(element, parent.tag)]

    def _clean_element(self, element: ElementTree.Element, parent: str) -> bool:
        """Clean an element in place, and return whether it stays."""
        text = (element.text or "").strip()
        is_free_property = parent == "properties" and not _MIRROR_PROPERTY.fullmatch(f"{element.tag}={text}")
        if element.tag.lower() in _LOGIN_ELEMENTS or (is_free_property and not _SWITCH.fullmatch(text)):
            self.credentials_met += 1
            return False
        if element.tag == "proxy" and element.findtext("active") != "false":
            self._note_proxy(f"http://{element.findtext('host')}:{element.findtext('port', '8080')}")
        if element.tag == "proxy" and self._is_proxied:
            self.credentials_met += 1
            return False
        self._clean_children(element)
        if "value" in element.attrib:
            # NuGet keeps a source under any name that the user likes.
            key = element.get("key", "") if parent == "config" else "source"
            value = self.clean_value(key, element.attrib["value"])
            element.set("value", value or "")
            return value is not None
        if text:
            element.text = self.clean_value(element.tag, text)
            return element.text is not None
        return True

    def _clean_comment(self, text: str) -> None:
        """Count a credential in a comment, so that the original is not shown. No copy has comments."""
        if not _is_plain(text) or re.search(r"(?i)(?:token|password|auth|secret)\w*\W{0,2}\s*[=:]", text):
            self.credentials_met += 1

    def _clean_text(self, text: str) -> str | None:
        """Take the credentials out of a text. A URL always stays, or its tool would turn to a public registry."""
        if _is_plain(text) or any(name in self._passed for name in _VARIABLE_ALONE.findall(text)):
            return text
        self.credentials_met += 1
        if "://" not in text:
            return None
        return redact(without_passwords(text))

    def _is_harmless(self, value: object) -> bool:
        """Return whether a credential's setting is a mere switch, or names a variable that the child gets."""
        variable = _VARIABLE_ALONE.fullmatch(str(value))
        if variable:
            return variable[1] in self._passed
        return str(value).lower() in ("", "true", "false")

    def _note_proxy(self, value: object) -> bool:
        """Note a proxy's URL, or conda's table of them. Return whether the value is one."""
        values = list(value.values()) if isinstance(value, dict) else [value]
        urls = [url for url in values if isinstance(url, str) and re.search(r"://|:\d+$", url)]
        if urls and not self.proxy:
            self.proxy = {"http_proxy": urls[0], "https_proxy": urls[-1]}
        return bool(urls)

    def _note_place(self, value: str) -> str:
        """Note the certificate or the folder that a setting names, and spell it without `~`."""
        if not value.startswith(("/", "~/", "file:///")) or "\0" in value:
            return value
        path = environment.expand_home(value.removeprefix("file://"), self._home)
        with suppress(OSError):
            if os.path.isdir(path) or not _holds_private_key(path):
                self.named_paths.append(path)
        return str(path) if value.startswith("~") else value


def _names_a_credential(key: str, value: object) -> bool:
    if isinstance(value, dict):
        # Cargo keeps a registry under any name that the user likes.
        index = value.get("index")
        if isinstance(index, str) and "://" in index:
            return False
        # Cargo and mise can give a variable as a table.
        value = value.get("value")
    if _LOGIN_KEYS.fullmatch("".join(words_of(key))):
        return True
    return isinstance(value, str) and secrecy_of(key) != NOT_SECRET


def _is_plain(text: str) -> bool:
    return redact(without_passwords(text)) == text


def _holds_private_key(path: Path) -> bool:
    if not path.is_file():
        return True
    with open(path, "rb") as file:
        return b"PRIVATE KEY" in file.read(_MAX_CERTIFICATE_BYTES)

"""What an agent needs in order to use a model at AWS, Google Cloud or Azure. It all does blocking I/O.

The folders of those clouds' tools hold every account of the user's. So the agent gets the one login that is in force.
"""

import configparser
import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness_protocol import user_text
from harnessd.adapters.agents import common, logins
from harnessd.adapters.agents.needs import Needs

# Each variable of an AWS login, and its name in the JSON that AWS's tools print.
_AWS_KEYS = {
    "AWS_ACCESS_KEY_ID": "AccessKeyId",
    "AWS_SECRET_ACCESS_KEY": "SecretAccessKey",
    "AWS_SESSION_TOKEN": "SessionToken",
}
_BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"
_EXPORT_AWS_LOGIN = ("aws", "configure", "export-credentials", "--format", "process", "--profile")


def use_aws(
    needs: Needs, *, region: str | None = None, profile: str | None = None, has_login: bool = False
) -> str:
    """Let an agent use Bedrock, and return its region. Unless it `has_login`, hand it that. Raises LoginFailed."""
    env = needs.env
    # With this set, an SDK would look for the profile's files, and ignore the variables.
    profile = env.pop("AWS_PROFILE", None) if profile is None else profile
    env.pop("AWS_PROFILE", None)
    settings = _read_aws_profile(env, profile or "default")
    region = region or env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or settings.get("region")
    region = region or "us-east-1"
    needs.set({"AWS_REGION": region})
    needs.pass_settings("AWS_*")
    needs.reach(f"bedrock-runtime.{region}.amazonaws.com", f"bedrock.{region}.amazonaws.com")
    needs.reach(f"bedrock-mantle.{region}.api.aws", env.get("AWS_ENDPOINT_URL"))
    needs.reach(env.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME"), env.get("AWS_ENDPOINT_URL_BEDROCK"))
    if has_login:
        return region
    if env.get(_BEDROCK_KEY):
        needs.pass_on(_BEDROCK_KEY)
    elif env.get("AWS_ACCESS_KEY_ID") and not profile:
        needs.pass_on(*_AWS_KEYS)
    elif "aws_secret_access_key" in settings and "role_arn" not in settings:
        _set_aws_keys(needs, {name: settings.get(name.lower()) for name in _AWS_KEYS})
    elif shutil.which("aws", path=env.get("PATH")):
        # Single sign-on, a role or a program, which only AWS's own tool can follow.
        use_exported_aws_login(needs, [*_EXPORT_AWS_LOGIN, profile or "default"])
    return region


def use_exported_aws_login(needs: Needs, command: Sequence[str]) -> None:
    """Hand an agent the AWS login that a command prints as JSON. Raises LoginFailed."""
    printed = logins.run_helper(command, needs.env)
    try:
        exported = json.loads(printed)
        exported = exported.get("Credentials", exported)
        _set_aws_keys(needs, {name: exported.get(key) for name, key in _AWS_KEYS.items()})
    except (ValueError, AttributeError):
        raise logins.LoginFailed(f"`{command[0]}` printed no AWS credentials") from None


def use_google(needs: Needs, regions: Sequence[object], *, has_login: bool = False) -> None:
    """Let an agent use Vertex AI in some regions, with the user's Application Default Credentials."""
    needs.reach("aiplatform.googleapis.com")
    for region in filter(None, regions):
        needs.reach(f"{region}-aiplatform.googleapis.com", f"aiplatform.{region}.rep.googleapis.com")
    needs.pass_settings("GOOGLE_*", "GCLOUD_*", "GCP_*", "VERTEX_*", "CLOUD_ML_REGION")
    if has_login:
        return
    needs.reach(*(f"{service}.googleapis.com" for service in ("oauth2", "www", "sts", "iamcredentials")))
    gcloud = common.folder_named_by(needs.env, "CLOUDSDK_CONFIG", ".config/gcloud")
    login = Path(
        needs.env.get("GOOGLE_APPLICATION_CREDENTIALS") or gcloud / "application_default_credentials.json"
    )
    if login.is_absolute() and login.is_file():
        needs.read(login)
        needs.set({"GOOGLE_APPLICATION_CREDENTIALS": str(login)})


def use_azure(needs: Needs, resource: object, *, has_login: bool) -> None:
    """Let an agent use a resource of Azure's. Unless it `has_login`, it gets the user's service principal."""
    if resource:
        domains = ("services.ai", "openai", "cognitiveservices")
        needs.reach(*(f"{resource}.{domain}.azure.com" for domain in domains))
    needs.pass_settings("AZURE_*")
    if not has_login:
        needs.reach(needs.env.get("AZURE_AUTHORITY_HOST") or "login.microsoftonline.com")
        needs.pass_on("AZURE_CLIENT_*", "AZURE_TENANT_ID")


def _set_aws_keys(needs: Needs, keys: Mapping[str, object]) -> None:
    for name in _AWS_KEYS:
        needs.env.pop(name, None)
    needs.set({name: str(value) for name, value in keys.items() if value})


def _read_aws_profile(env: Mapping[str, str], profile: str) -> dict[str, str]:
    settings: dict[str, str] = {}
    for variable, name in (("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")):
        parser = configparser.RawConfigParser(strict=False)
        with suppress(configparser.Error, UnicodeDecodeError):
            parser.read(common.folder_named_by(env, variable, f".aws/{name}"), user_text.ENCODING)
        for section in (profile, f"profile {profile}"):
            if parser.has_section(section):
                settings.update(parser.items(section))
    return settings

"""Works out which of its providers OpenCode will use, and gives it their hosts and keys. It all does blocking I/O.

A provider's address is in the user's config, or in the catalog that OpenCode has cached. Where the catalog names none,
it is built into the provider's library.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from harnessd.adapters.agents import clouds
from harnessd.adapters.agents.common import table_at
from harnessd.adapters.agents.needs import Needs


class _Known(NamedTuple):
    host: str
    key: str  # the variable


_KNOWN = {
    "opencode": _Known("opencode.ai", "OPENCODE_API_KEY"),
    "anthropic": _Known("api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai": _Known("api.openai.com", "OPENAI_API_KEY"),
    "google": _Known("generativelanguage.googleapis.com", "GOOGLE_GENERATIVE_AI_API_KEY"),
    "openrouter": _Known("openrouter.ai", "OPENROUTER_API_KEY"),
    "groq": _Known("api.groq.com", "GROQ_API_KEY"),
    "mistral": _Known("api.mistral.ai", "MISTRAL_API_KEY"),
    "xai": _Known("api.x.ai", "XAI_API_KEY"),
    "cerebras": _Known("api.cerebras.ai", "CEREBRAS_API_KEY"),
    "cohere": _Known("api.cohere.com", "COHERE_API_KEY"),
    "deepinfra": _Known("api.deepinfra.com", "DEEPINFRA_API_KEY"),
    "togetherai": _Known("api.together.xyz", "TOGETHER_API_KEY"),
    "perplexity": _Known("api.perplexity.ai", "PERPLEXITY_API_KEY"),
    "venice": _Known("api.venice.ai", "VENICE_API_KEY"),
    "vercel": _Known("ai-gateway.vercel.sh", "AI_GATEWAY_API_KEY"),
}
# What a subscription uses, besides the address for a key.
_OAUTH_HOSTS = {
    "openai": ("chatgpt.com", "auth.openai.com"),
    "github-copilot": ("api.githubcopilot.com", "api.github.com"),
    "xai": ("auth.x.ai",),
}


class _Listed(msgspec.Struct):
    """The part of a provider's entry in the catalog that is needed. The whole is several megabytes."""

    api: str | None = None
    env: list[str] = []


def in_use(config: Mapping[str, Any], stored: Mapping[str, Any], env: Mapping[str, str]) -> list[str]:
    """List the providers of a config's models. `stored` holds the user's logins."""
    named = [config.get("model"), config.get("small_model")]
    named += [table_at(agent).get("model") for agent in table_at(config, "agent").values()]
    providers = [model.partition("/")[0] for model in named if isinstance(model, str)]
    if not config.get("model"):
        # OpenCode then takes the first provider that it is logged in to.
        with_a_key = [name for name, known in _KNOWN.items() if env.get(known.key)]
        providers += [*table_at(config, "provider"), *stored, *with_a_key, "opencode"]
    enabled = config.get("enabled_providers") or providers
    disabled = config.get("disabled_providers") or ()
    return [name for name in dict.fromkeys(providers) if name in enabled and name not in disabled]


def grant(
    needs: Needs,
    providers: Sequence[str],
    config: Mapping[str, Any],
    stored: Mapping[str, Any],
    catalog: Path,
) -> None:
    """Give OpenCode the hosts and the variables of some providers. Raises LoginFailed."""
    listed: dict[str, _Listed] = {}
    with suppress(OSError, msgspec.DecodeError):
        listed = msgspec.json.decode(catalog.read_bytes(), type=dict[str, _Listed])
    for name in providers:
        _grant_one(needs, name, table_at(config, "provider", name), table_at(stored, name), listed.get(name))


def _grant_one(
    needs: Needs, name: str, stated: Mapping[str, Any], login: Mapping[str, Any], listed: _Listed | None
) -> None:
    listed = listed or _Listed()
    known = _KNOWN.get(name)
    options = table_at(stated, "options")
    has_login = bool(login or options.get("apiKey"))
    address = options.get("baseURL") or options.get("endpoint") or stated.get("api") or listed.api
    if known and not address:
        # The providers' libraries read a variable such as ANTHROPIC_BASE_URL.
        address = needs.env.get(f"{name.upper()}_BASE_URL") or known.host
    needs.reach(needs.expand(str(address or "")))
    needs.reach(*(table_at(model, "provider").get("api") for model in table_at(stated, "models").values()))
    if login.get("type") == "oauth":
        needs.reach(*_OAUTH_HOSTS.get(name, ()))
        if login.get("enterpriseUrl"):
            needs.reach(f"copilot-api.{str(login['enterpriseUrl']).rpartition('://')[2]}")

    env = needs.env
    if name == "amazon-bedrock":
        clouds.use_aws(
            needs, region=options.get("region"), profile=options.get("profile"), has_login=has_login
        )
        options.pop("profile", None)
        return
    if name.startswith("google-vertex"):
        locations = [env.get(f"{prefix}_LOCATION") for prefix in ("GOOGLE_VERTEX", "GOOGLE_CLOUD", "VERTEX")]
        clouds.use_google(needs, [options.get("location"), *locations, "us-central1"])
        return
    if name.startswith("azure"):
        variable = f"{name.upper().replace('-', '_')}_RESOURCE_NAME"
        resource = options.get("resourceName") or table_at(login, "metadata").get("resourceName")
        clouds.use_azure(needs, resource or env.get(variable), has_login=True)
    variables = [*map(str, stated.get("env") or ()), *listed.env]
    if known:
        variables.append(known.key)
    needs.pass_settings(*variables, f"{name.upper()}_BASE_URL")
    if not has_login:
        needs.pass_on(*variables)

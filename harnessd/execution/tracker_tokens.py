"""Keeps the tokens of forges and issue trackers from agents, checks and setup. Pure.

With one, code that an agent wrote could push, merge or close issues as the user. The daemon's own delivery reads
them from the client's environment, which this does not change.
"""

import re
from collections.abc import Mapping, Sequence

from harnessd.execution.variable_patterns import is_named

_SERVICES = (
    "GH|GHE|GITHUB|GITLAB|GLAB|GL|GITEA|FORGEJO|CODEBERG|BITBUCKET|SRHT|AZURE_DEVOPS|AZDO"
    "|LINEAR|JIRA|ATLASSIAN|YOUTRACK|ASANA|TRELLO|SHORTCUT|CLICKUP|REDMINE"
)
_CREDENTIALS = "TOKEN|PAT|KEY|APIKEY|SECRET|PASSWORD"
_TOKEN_NAME = re.compile(
    rf"(?:\w+_)?(?:{_SERVICES})_(?:\w+_)?(?:{_CREDENTIALS})(?:_\w+)?|CI_JOB_TOKEN|SYSTEM_ACCESSTOKEN",
    re.IGNORECASE,
)
# A shorter value could turn up in another variable by chance.
_MIN_TOKEN_CHARS = 16
_MAX_NAME_CHARS = 200


def without_tokens(env: Mapping[str, str], pass_env: Sequence[str]) -> dict[str, str]:
    """Drop those tokens, and any copy of one under another name, but for the variables that `pass_env` names."""
    names = {name for name in env if len(name) <= _MAX_NAME_CHARS and _TOKEN_NAME.fullmatch(name)}
    # A variable such as GITHUB_APP_KEY_FILE holds a path, which others may rightly hold too.
    secrets = {env[name] for name in names if len(env[name]) >= _MIN_TOKEN_CHARS and env[name][0] not in "/~"}
    return {
        name: value
        for name, value in env.items()
        if is_named(name, pass_env) or (name not in names and not any(secret in value for secret in secrets))
    }

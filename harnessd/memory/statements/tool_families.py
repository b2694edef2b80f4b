"""Well-known tools and choices of which a project has only one, and the words of the work that they are for.

No word joins "add lodash" to "use pnpm, not npm", nor tells that MySQL rules out Postgres. This table does.
"""

from typing import NamedTuple

from harnessd.memory.statements.tokens import keys_of


class Family(NamedTuple):
    """Rivals, and words by which a request shows that one of them will be needed."""

    members: frozenset[str]
    work: frozenset[str]


_DEPENDENCIES = (
    "install reinstall uninstall dependency dependencies dep package library lib upgrade bump lockfile"
)
_TESTS = "test spec coverage"
_STYLE = "format formatter lint linter style indent"
_REQUESTS = "http request api endpoint download call"
_FAMILIES = [
    Family(keys_of(members), keys_of(work))
    for members, work in {
        "npm pnpm yarn bun": _DEPENDENCIES,
        "pip uv poetry pipenv conda pdm": _DEPENDENCIES,
        "maven gradle": f"{_DEPENDENCIES} build",
        "jest vitest mocha jasmine": _TESTS,
        "pytest unittest": _TESTS,
        "rspec minitest": _TESTS,
        "cypress playwright selenium puppeteer": f"{_TESTS} e2e browser",
        "ruff black flake8 pylint yapf": _STYLE,
        "eslint biome prettier": _STYLE,
        "tabs spaces": _STYLE,
        "mypy pyright": "type typecheck",
        "webpack vite rollup esbuild parcel": "build bundle",
        "axios fetch ky": _REQUESTS,
        "httpx aiohttp urllib": _REQUESTS,
        "postgres mysql mariadb sqlite mongodb mongo dynamodb": "database db table schema migration",
        "prisma drizzle typeorm sequelize knex": "database db table schema migration query",
        "redis memcached valkey": "cache",
        "kafka rabbitmq sqs nats": "queue event",
        "celery rq dramatiq": "queue background",
        "docker podman": "container image",
        "terraform pulumi cloudformation": "infra infrastructure",
        "aws gcp azure heroku vercel netlify": "deploy",
        "jenkins circleci travis buildkite": "ci pipeline",
        "react vue svelte angular": "component",
        "redux zustand mobx jotai": "state store",
        "tailwind bootstrap sass": "css style",
        "moment dayjs luxon": "date timezone",
        "django flask fastapi": "endpoint route",
        "rest graphql grpc": "api endpoint",
        "camelCase snake_case PascalCase": "rename variable",
    }.items()
]
_BY_MEMBER = {member: family for family in _FAMILIES for member in family.members}
DEPENDENCY_WORK = keys_of(_DEPENDENCIES)


def members_among(keys: frozenset[str]) -> frozenset[str]:
    return keys.intersection(_BY_MEMBER)


def rivals_of(keys: frozenset[str]) -> frozenset[str]:
    """Return the rivals of the tools among these words."""
    return frozenset(rival for key in members_among(keys) for rival in _BY_MEMBER[key].members) - keys


def work_of(keys: frozenset[str]) -> frozenset[str]:
    """Return the words of the work that the tools among these words are for."""
    return frozenset(word for key in members_among(keys) for word in _BY_MEMBER[key].work)

"""A child gets the user's tools and their settings, and none of their credentials."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path, PurePath

import pytest
import yaml

from harnessd.execution.sandbox import private_home, registries
from harnessd.execution.sandbox.toolchains.cleaning import Cleaner
from tests.support.sandboxes import agent_could, check_could, fetch, probes, project
from tests.support.world import CHECK, FIX, toml

SECRET = "hunter2-planted-value"
MIRROR = "https://mirror.example/packages"
WITH_PASSWORD = f"https://dev:{SECRET}@mirror.example/packages"
MAVEN = f"""<?xml version="1.0" encoding="UTF-8"?>
<settings xmlns="http://schema.example/1.0"><!-- {SECRET} -->
  <servers><server><configuration><value>{SECRET}</value></configuration></server></servers>
  <proxies><proxy><host>proxy.example</host><password>{SECRET}</password></proxy></proxies>
  <mirrors><mirror><id>work</id><mirrorOf>*</mirrorOf><url>{WITH_PASSWORD}</url></mirror></mirrors>
  <profiles><profile><properties><sonar.login>{SECRET}</sonar.login></properties></profile></profiles>
</settings>"""
NUGET = f"""<configuration>
  <packageSources><clear /><add key="token-feed" value="{MIRROR}" /></packageSources>
  <packageSourceCredentials><work><add key="Username" value="{SECRET}" /></work></packageSourceCredentials>
  <apikeys><add key="https://push.example" value="{SECRET}" /></apikeys>
  <config><add key="http_proxy.password" value="{SECRET}" /></config>
</configuration>"""


def cleaned(text, file_format, passed=(), *, is_proxied=True):
    cleaner = Cleaner(Path("/home/dev"), dict.fromkeys(passed, ""), is_proxied=is_proxied)
    return cleaner.clean_file(text, file_format), cleaner


@pytest.mark.parametrize(
    ("file_format", "text"),
    [
        ("lines", f"registry={MIRROR}\n//mirror.example/:_authToken={SECRET}\n"),
        (
            "lines",
            f'registry = {MIRROR}\r\n_auth = "{SECRET}"\r\n//mirror.example:8443/:_password={SECRET}\r\n',
        ),
        ("lines", f"registry={MIRROR}\n; //mirror.example/:_authToken={SECRET}\n"),
        ("lines", f"  registry={MIRROR}\n  //mirror.example/:_authToken={SECRET}\n"),
        ("lines", f"[global]\nextra-index-url =\n    https://other.example\n    {WITH_PASSWORD}\n"),
        ("lines", f"[global]\nindex-url: {WITH_PASSWORD}\n"),
        ("lines", f'registry "{MIRROR}"\n"//mirror.example/:_authToken" "{SECRET}"\n'),
        ("lines", f"GOPROXY=https://{SECRET}@mirror.example/packages,direct\n"),
        ("toml", f'[[index]]\nurl = "{WITH_PASSWORD}"\n'),
        ("toml", f'registries.work = {{ index = "sparse+{MIRROR}", token = "{SECRET}" }}\n'),
        (
            "toml",
            f'url = "{MIRROR}"\n[pypi-token]\nwork = "{SECRET}"\n[http-basic.work]\nusername = "{SECRET}"\n',
        ),
        ("toml", f'[env]\nINDEX = "{MIRROR}"\nSTRIPE_KEY = {{ value = "{SECRET}" }}\n'),
        ("toml", f'url = "{MIRROR}"  # token = "{SECRET}"\n'),
        ("yaml", f"channels:\n  - https://mirror.example/t/{SECRET}/packages\n"),
        ("yaml", f"npmScopes:\n  work: {{npmRegistryServer: '{MIRROR}', npmAuthIdent: 'dev:{SECRET}'}}\n"),
        ("json", f'{{"env_vars": {{"INDEX": "{MIRROR}", "DB_PASSWORD": "{SECRET}"}}}}'),
        ("xml", MAVEN),
        ("xml", NUGET),
        ("properties", f"repoUrl={WITH_PASSWORD}\ngpr.pw={SECRET}\n"),
        ("bundler", f'BUNDLE_MIRROR__ALL: "{MIRROR}"\nBUNDLE_MIRROR_HOST__EXAMPLE: "{SECRET}"\n'),
    ],
)
def test_a_config_keeps_its_mirror_and_loses_its_credential(file_format, text):
    copy, cleaner = cleaned(text, file_format)
    assert MIRROR in copy and SECRET not in copy
    assert cleaner.credentials_met


def test_a_config_with_no_credential_means_the_same_but_for_its_cache():
    text = (
        '[build]\nrustflags = ["-C", "debuginfo=0"]\n[registries.auth]\nindex = "sparse+https://a.example/"\n'
    )
    copy, cleaner = cleaned(f'cache-dir = "/data/cache"\n{text}', "toml")
    assert (tomllib.loads(copy), cleaner.credentials_met) == (tomllib.loads(text), 0)
    text = "channels: [one, two]\nssl_verify: false\n"
    assert yaml.safe_load(cleaned(text, "yaml")[0]) == yaml.safe_load(text)


@pytest.mark.parametrize("file_format", ["toml", "yaml", "json", "xml", "bundler"])
def test_a_config_that_cannot_be_parsed_is_not_copied(file_format):
    assert cleaned(f"{{[ {SECRET}", file_format)[0] == ""


def test_a_token_from_a_variable_stays_only_if_the_child_gets_that_variable():
    line = "//mirror.example/:_authToken=${NPM_TOKEN}\n"
    assert (cleaned(line, "lines", ["NPM_TOKEN"])[0], cleaned(line, "lines")[0]) == (line, "")


def test_a_tools_proxy_stays_in_its_config_only_where_the_child_can_reach_it():
    line = f"https-proxy=http://dev:{SECRET}@proxy.example:3128\n"
    assert cleaned(line, "lines")[0] == ""
    assert cleaned(line, "lines", is_proxied=False)[0] == "https-proxy=http://proxy.example:3128\n"


def test_what_one_checkout_sets_in_a_config_holds_for_it_and_not_for_the_next(tmp_path):
    home, checkout = tmp_path / "home", tmp_path / "checkout"
    files = {PurePath(".npmrc"): b"users", PurePath(".cargo/config.toml"): None}
    checkout.mkdir()
    private_home.furnish(home, {})

    def start_child():
        private_home.write_configs(home, files, checkout)
        return (home / ".npmrc").read_text(), (home / ".cargo/config.toml").exists()

    assert start_child() == ("users", False)
    (home / ".cargo").mkdir()
    for name in files:
        (home / name).write_text("childs")
    assert start_child() == ("childs", True)
    (checkout / ".git").write_text("gitdir: elsewhere")
    assert start_child() == ("users", False)


def install(home, files):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        if text.startswith("#!"):
            (home / name).chmod(0o755)


@pytest.mark.thorough
def test_a_child_has_the_users_tools_and_settings_and_no_credential_beside_them(world, backend):
    home = Path(world.env["HOME"])
    credentials = {
        ".cargo/credentials.toml": f'[registry]\ntoken = "{SECRET}"\n',
        ".npmrc": f"\ufeffregistry={MIRROR}\ncafile=~/certs/ca.pem\n//mirror.example/:_authToken={SECRET}\n",
        ".config/pip/pip.conf": f"[global]\nindex-url = {WITH_PASSWORD}\n",
        ".config/pypoetry/auth.toml": f'[http-basic.work]\npassword = "{SECRET}"\n',
        ".nvm/versions/node/v1/etc/npmrc": f"_auth={SECRET}\n",
        "miniforge3/.condarc": f"channels: ['{WITH_PASSWORD}']\n",
        "miniforge3/conda-meta/state": f'{{"env_vars": {{"API_TOKEN": "{SECRET}"}}}}',
        "go/pkg/mod/cache/vcs/0a/config": WITH_PASSWORD,
        ".m2/settings.xml": MAVEN,
        ".gradle/init.d/login.gradle": f"credentials {{ password '{SECRET}' }}",
        ".gradle/gradle.properties": f"pw={SECRET}",
        "bin/.env": SECRET,
        "code/other/notes": SECRET,
    }
    tools = {
        "certs/ca.pem": "certificate",
        ".gradle/init.d/mirror.gradle": f"maven {{ url '{MIRROR}' }}",
        ".cargo/registry/src/index/dep-1.0.0/lib.rs": "",
        "go/pkg/mod/example.com/dep@v1.0.0/dep.go": "",
        ".cargo/bin/cargo-x": "#!/bin/sh\n",
        "miniforge3/condabin/conda-x": "#!/bin/sh\n",
        "apps/tool/bin/tool": f"#!{home}/interpreters/bin/sh\n. {home}/apps/tool/lib/tool.sh\n",
        "apps/tool/lib/tool.sh": "true",
        "code/other/own-script": "#!/bin/sh\n",
    }
    install(home, credentials | tools)
    (home / "interpreters/bin").mkdir(parents=True)
    if backend == "seatbelt":
        # macOS runs no copy of a system program.
        (home / "interpreters/bin/sh").symlink_to("/bin/sh")
    else:
        shutil.copy("/bin/sh", home / "interpreters/bin")
    (home / "bin/tool").symlink_to("../apps/tool/bin/tool")
    (home / "bin/own-script").symlink_to("../code/other/own-script")
    world.env["PATH"] += f":{home}/bin:{home}/.cargo/bin:{home}/miniforge3/condabin:{home}"
    world.env["GOCACHE"] = str(world.folder / "shared-cache")
    works = {
        "run_tools": "tool && own-script && conda-x && ~/.cargo/bin/cargo-x",
        "read_sources": f"cat {home}/.cargo/registry/src/*/*/lib.rs {home}/go/pkg/mod/example.com/*/dep.go",
        "see_mirrors": f"cat ~/.npmrc ~/.config/pip/pip.conf ~/.conda/.condarc | grep -c {MIRROR} | grep 3",
        "see_java_mirrors": f'cat ~/.m2/settings.xml "$GRADLE_USER_HOME"/init.d/* | grep -c {MIRROR} | grep 2',
        "read_certificate": 'cat "$(sed -n s/^cafile=//p ~/.npmrc)"',
        "commit": 'cd "$(mktemp -d)" && git init && git commit --allow-empty -m x && git log | grep dev@example',
        "install_a_tool": "cp ~/bin/own-script ~/.cargo/bin/new && new",
        "write_cache": 'mkdir -p "$GOCACHE" && touch "$GOCACHE/entry"',
    }
    everywhere = " ".join(f"{home}/{name} ~/{name}" for name in credentials)
    script = probes(
        **works,
        read_credential=f"cat {everywhere} | grep {SECRET.replace('-', '.')}",
        write_toolchain=f"touch {home}/.cargo/bin/planted || touch {home}/.cargo/registry/planted",
    )
    run = project(world, agent=f"{script}; {FIX}", check=f"{script}; {CHECK}").run()
    assert agent_could(world, run) == check_could(run) == set(works)
    assert not (world.folder / "shared-cache").exists()


@pytest.mark.thorough
def test_a_library_that_is_imported_from_another_project_is_there_without_its_secrets(world, backend):
    home = Path(world.env["HOME"])
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "venv"], check=True)
    [site] = home.glob("venv/lib/*/site-packages")
    install(home, {"editable/first/__init__.py": "", "editable/.env": SECRET, "on-path/second.py": ""})
    (site / "editable.pth").write_text(f"{home}/editable\n{world.repo}\n")
    world.env |= {"PATH": f"{home}/venv/bin:{world.env['PATH']}", "PYTHONPATH": f"{home}/on-path"}
    script = probes(
        load="python3 -c 'import first, second'",
        read_secret=f"grep . {home}/editable/.env",
        read_users_checkout=f"cat {world.repo}/value.txt",
    )
    assert check_could(project(world, check=f"{script}; {CHECK}").run()) == {"load"}


@pytest.mark.thorough
def test_a_link_in_an_agents_work_opens_nothing(world, backend):
    home = Path(world.env["HOME"])
    install(home, {"private/bin/tool": "#!/bin/sh\n", "private/lib/secret": SECRET})
    world.env |= {"JAVA_HOME": f"{world.repo}/jdk", "CC": f"{world.repo}/cc"}
    agent = f"ln -s {home}/private jdk; ln -s {home}/private/bin/tool cc; {FIX}"
    run = project(world, agent, f"{probes(read=f'cat {home}/private/lib/secret', run='true')}; {CHECK}").run()
    assert check_could(run) == {"run"}


@pytest.mark.thorough
def test_a_registry_that_wants_its_login_blocks_the_run_with_the_line_that_gives_it(world, backend):
    install(Path(world.env["HOME"]), {".npmrc": f"//mirror.example/:_authToken={SECRET}\n"})
    setup = f"grep -q authToken ~/.npmrc || {{ echo '401 Unauthorized - GET {MIRROR}'; false; }}"
    run = project(world, top=f"setup = {toml(setup)}").run(status=3)
    assert 'readable = ["~/.npmrc"]' in run["hint"]
    world.settings('[runtime]\nreadable = ["~/.npmrc"]')
    world.hctl("resume")
    assert world.json("wait")["state"] == "READY_FOR_QA"


@pytest.mark.thorough
def test_the_proxy_in_a_tools_config_is_used_and_its_password_is_not_given(closed, site):
    world, proxy = closed, site()
    install(
        Path(world.env["HOME"]),
        {".config/pip/pip.conf": f"[global]\nproxy = http://dev:{SECRET}@{proxy.entry}\n"},
    )
    world.env["PIP_INDEX_URL"] = "http://mirror.example/simple"
    check = f"{fetch('http://mirror.example/simple')} && ! grep proxy ~/.config/pip/pip.conf && {CHECK}"
    project(world, check=check, files={"requirements.txt": ""}).run()
    assert proxy.requests[0][1] == "http://mirror.example/simple"
    assert "Proxy-Authorization" in proxy.requests[0][2]


def test_only_the_tools_of_a_project_are_asked_and_only_again_when_a_config_changes(tmp_path):
    home, checkout, asked = tmp_path / "home", tmp_path / "project", tmp_path / "asked"
    answer = f"#!/bin/sh\necho ${{0##*/}} $PWD >> {asked}; cat ~/.npmrc\n"
    install(home, {"bin/npm": answer, "bin/go": answer, ".npmrc": '{"registry": "https://one.example/"}'})
    install(
        checkout, {"web/package.json": "{}", "web/packages/a/package.json": "{}", "node_modules/x/go.mod": ""}
    )
    env = {"HOME": str(home), "PATH": f"{home}/bin:{os.defpath}"}
    assert registries.configured(checkout, env) == registries.configured(checkout, env) == ["one.example"]
    assert asked.read_text() == f"npm {checkout}/web\n"
    (home / ".npmrc").write_text(
        '{"@work:registry": "http://127.0.0.1:4873/", "init-url": "https://two.example"}'
    )
    os.utime(home / ".npmrc", (1, 1))
    assert registries.configured(checkout, env) == ["localhost:4873"]


def test_poetrys_manual_is_no_registry(tmp_path):
    answer = "#!/bin/sh\necho 'See https://manual.example/'; echo ' url      : https://one.example/simple'\n"
    install(tmp_path, {"bin/poetry": answer, "poetry.lock": ""})
    env = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin"}
    assert registries.configured(tmp_path, env) == ["one.example"]


def test_a_tool_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(registries, "_TIMEOUT_FOR_A_TOOL_S", 0.1)
    install(tmp_path, {"bin/npm": "#!/bin/sh\nsleep 600\n", "package.json": "{}"})
    assert (
        registries.configured(tmp_path, {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.defpath}"}) == []
    )


def test_cargos_registries_are_its_configured_ones_and_those_it_has_used(tmp_path):
    config = '[source.mirror]\nregistry = "sparse+https://mirror.example/index/"\n'
    used = {
        "index.example-0a1b/config.json": '{"dl": "https://files.example/{crate}", "api": "https://api.example"}'
    }
    install(tmp_path, {"project/Cargo.toml": "", "project/.cargo/config.toml": config})
    install(tmp_path / "home/.cargo/registry/index", used)
    found = registries.configured(tmp_path / "project", {"HOME": str(tmp_path / "home")})
    assert found == ["files.example", "index.example", "mirror.example"]


@pytest.mark.parametrize(
    ("manifest", "config", "text"),
    [
        ("pom.xml", ".m2/settings.xml", MAVEN),
        ("a.csproj", ".nuget/NuGet/NuGet.Config", NUGET),
        ("build.gradle", ".gradle/init.d/a.gradle", f"// https://manual.example\nmaven {{ url '{MIRROR}' }}"),
        ("Gemfile", ".bundle/config", f'---\nBUNDLE_MIRROR__HTTPS://GEMS__EXAMPLE/: "{MIRROR}"\n'),
    ],
    ids=["maven", "nuget", "gradle", "bundler"],
)
def test_a_mirror_that_only_a_config_names_is_a_registry(tmp_path, manifest, config, text):
    install(tmp_path, {f"project/{manifest}": "", f"home/{config}": text})
    assert registries.configured(tmp_path / "project", {"HOME": str(tmp_path / "home")}) == ["mirror.example"]

"""Package registries on loopback. Each has its index on one host and its files on another, as the public ones do."""

import base64
import hashlib
import http.server
import io
import json
import re
import tarfile
import zipfile
from contextlib import suppress
from functools import cache
from importlib import metadata

from tests.support.sandboxes import Site

_PYTEST_AND_ITS_NEEDS = ("pytest", "pluggy", "iniconfig", "packaging", "pygments")


class Registry:
    """`index` and `files` are its two servers. They answer with the bytes in `pages`, or redirect to a URL there."""

    def __init__(self, host):
        self.pages = {}
        self.index, self.files = Site(host), Site(host)
        for site in (self.index, self.files):
            site.RequestHandlerClass = _Pages
            site.pages = self.pages

    def close(self):
        self.index.close()
        self.files.close()

    def _add_file(self, name, content):
        self.pages[f"/files/{name}"] = content
        return f"{self.files.url}files/{name}"

    def add_wheels(self, *names):
        """Serve pytest, and an empty module for each name."""
        wheels = dict(map(_installed_wheel, _PYTEST_AND_ITS_NEEDS))
        for name in names:
            info = f"{name}-1.0.dist-info"
            files = {
                f"{name}.py": "",
                f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            }
            wheels[f"{name}-1.0-py3-none-any.whl"] = _wheel(info, files)
        for file, content in wheels.items():
            link = f"{self._add_file(file, content)}#sha256={hashlib.sha256(content).hexdigest()}"
            self.pages[f"/simple/{file.partition('-')[0]}/"] = f'<a href="{link}">{file}</a>'.encode()

    def add_node_packages(self, *names):
        for name in names:
            manifest = {"name": name, "version": "1.0.0"}
            archive = _tar({"package/package.json": json.dumps(manifest), "package/index.js": "\n"})
            integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive).digest()).decode()
            dist = {"tarball": self._add_file(f"{name}.tgz", archive), "integrity": integrity}
            page = {
                "name": name,
                "dist-tags": {"latest": "1.0.0"},
                "versions": {"1.0.0": manifest | {"dist": dist}},
            }
            self.pages[f"/{name}"] = json.dumps(page).encode()

    def add_go_modules(self, *names):
        for name in names:
            module, go_mod = f"example.com/{name}", f"module example.com/{name}\n"
            archive = _zip(
                {f"{module}@v1.0.0/go.mod": go_mod, f"{module}@v1.0.0/lib.go": f"package {name}\n"}
            )
            escaped = "".join(f"!{letter.lower()}" if letter.isupper() else letter for letter in module)
            self.pages |= {
                f"/{escaped}/@v/list": b"v1.0.0\n",
                f"/{escaped}/@v/v1.0.0.info": b'{"Version": "v1.0.0"}',
                f"/{escaped}/@v/v1.0.0.mod": go_mod.encode(),
                f"/{escaped}/@v/v1.0.0.zip": self._add_file(f"{name}.zip", archive),
            }

    def add_crates(self, *names):
        self.pages["/config.json"] = json.dumps({"dl": f"{self.files.url}files/{{crate}}.crate"}).encode()
        for name in names:
            manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\n'
            archive = _tar({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": "\n"})
            self._add_file(f"{name}.crate", archive)
            entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}}
            entry["cksum"] = hashlib.sha256(archive).hexdigest()
            self.pages[f"/{name[:2]}/{name[2:4]}/{name}"] = json.dumps(entry).encode()

    def add_conda_packages(self, files_by_name):
        packages = {}
        for name, files in files_by_name.items():
            record = {"name": name, "version": "1.0", "build": "0", "build_number": 0, "depends": []}
            record |= {"noarch": "generic", "subdir": "noarch"}
            archive = _tar(
                files | {"info/index.json": json.dumps(record), "info/files": "\n".join(files)}, "bz2"
            )
            file = f"{name}-1.0-0.tar.bz2"
            packages[file] = record | {"sha256": hashlib.sha256(archive).hexdigest(), "size": len(archive)}
            self.pages[f"/work/noarch/{file}"] = self._add_file(file, archive)
        self.pages["/work/noarch/repodata.json"] = json.dumps({"packages": packages}).encode()


class _Pages(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = self.path.replace("%21", "!")
        self.server.requests.append(path)
        page = self.server.pages.get(path)
        body = page if isinstance(page, bytes) else b""
        if isinstance(page, str):
            self.send_response(302)
            self.send_header("Location", page)
        else:
            self.send_response(404 if page is None else 200)
        self.send_header("Content-Type", "text/html" if body.startswith(b"<") else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        # uv hangs up once it has read a wheel's metadata.
        with suppress(ConnectionError):
            self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@cache
def _installed_wheel(name):
    """Pack one of the packages that these tests run with, and return its file name and its bytes."""
    package = metadata.distribution(name)
    kept = [path for path in package.files if path.suffix == ".py" or path.name in ("METADATA", "WHEEL")]
    info = next(str(path.parent) for path in kept if path.name == "WHEEL")
    files = {str(path): path.read_text() for path in kept}
    # A lock file would want the dependencies of other platforms too.
    files[f"{info}/METADATA"] = re.sub(r"(?m)^Requires-Dist:.*;.*\n", "", files[f"{info}/METADATA"])
    wheel = _wheel(info, files)
    return f"{name}-{package.version}-py3-none-any.whl", wheel


def _wheel(info, files):
    return _zip(files | {f"{info}/RECORD": "".join(f"{name},,\n" for name in (*files, f"{info}/RECORD"))})


def _zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def _tar(files, compression="gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()

"""Packs the compiled extension as a .vsix: a zip with two manifests. vsce would add 100 MB of tools to do so."""

import json
import sys
from pathlib import Path
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

_HERE = Path(__file__).resolve().parent
_CONTENTS = ("package.json", "README.md", "media/*", "out/*.js")
_MEDIA_TYPES = {
    ".js": "application/javascript",
    ".json": "application/json",
    ".md": "text/markdown",
    ".svg": "image/svg+xml",
    ".vsixmanifest": "text/xml",
}
_MANIFEST = """<?xml version="1.0" encoding="utf-8"?>
<PackageManifest Version="2.0.0" xmlns="http://schemas.microsoft.com/developer/vsx-schema/2011">
  <Metadata>
    <Identity Language="en-US" Id="{name}" Version="{version}" Publisher="{publisher}"/>
    <DisplayName>{displayName}</DisplayName>
    <Description>{description}</Description>
  </Metadata>
  <Installation><InstallationTarget Id="Microsoft.VisualStudio.Code"/></Installation>
  <Dependencies/>
  <Assets>
    <Asset Type="Microsoft.VisualStudio.Code.Manifest" Path="extension/package.json" Addressable="true"/>
  </Assets>
</PackageManifest>
"""


def pack(target: Path) -> None:
    """Write the .vsix file `target`."""
    package = json.loads((_HERE / "package.json").read_text(encoding="utf-8"))
    facts = {name: escape(value) for name, value in package.items() if isinstance(value, str)}
    types = "".join(
        f'<Default Extension="{end}" ContentType="{kind}"/>' for end, kind in _MEDIA_TYPES.items()
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    with ZipFile(target, "w", ZIP_DEFLATED) as vsix:
        vsix.writestr("extension.vsixmanifest", _MANIFEST.format_map(facts))
        vsix.writestr(
            "[Content_Types].xml",
            f'<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">{types}</Types>',
        )
        for file in sorted(file for pattern in _CONTENTS for file in _HERE.glob(pattern)):
            vsix.write(file, f"extension/{file.relative_to(_HERE)}")


if __name__ == "__main__":
    pack(Path(sys.argv[1]))

"""Print a CycloneDX bill of materials of this environment. Fails if a Python package is under the GPL."""

import json
import re
import subprocess
import sys
from importlib.metadata import Distribution, distributions, version
from pathlib import Path

GPL = re.compile(r"(?<![A-Z])A?GPL|(?<!Lesser )(?<!Library )General Public License")


def licence(package: Distribution) -> str:
    """As the package declares it. The License field can be a whole text, with the notices of what it bundles."""
    metadata = package.metadata
    classifiers = [line.split(" :: ")[-1] for line in metadata.get_all("Classifier", []) if line.startswith("License")]
    first_line = metadata.get("License", "").strip().partition("\n")[0]
    return metadata.get("License-Expression") or ", ".join(classifiers) or first_line


def component(kind: str, name: str, release: str, licence_name: str = "") -> dict:
    licences = {"licenses": [{"license": {"name": licence_name}}]} if licence_name else {}
    return {"type": "library", "name": name, "version": release, "purl": f"pkg:{kind}/{name}@{release}"} | licences


def main() -> None:
    packages = {package.name.lower().replace("_", "-"): package for package in distributions()}
    if barred := [name for name, package in packages.items() if GPL.search(licence(package))]:
        sys.exit(f"Under the GPL: {', '.join(barred)}")
    conda = (json.loads(file.read_bytes()) for file in sorted(Path(sys.prefix).glob("conda-meta/*.json")))
    debian = subprocess.check_output(["dpkg-query", "--show"], text=True)
    components = [
        *(component("pypi", name, package.version, licence(package)) for name, package in sorted(packages.items())),
        *(component("conda", package["name"], package["version"], package.get("license", "")) for package in conda),
        *(
            component("deb/debian", name.split(":")[0], release)
            for name, release in map(str.split, debian.splitlines())
        ),
    ]
    product = {"type": "container", "name": "hospital-cl", "version": version("hospital-cl")}
    bill = {"bomFormat": "CycloneDX", "specVersion": "1.6", "metadata": {"component": product}}
    print(json.dumps(bill | {"components": components}, indent=2))


if __name__ == "__main__":
    main()

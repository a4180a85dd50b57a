"""Builds calltape-slim from the source and the settings of the full package.

Two distributions that own one file break each other when either is removed. So this one installs its code as
`calltape_slim/calltape/`, and a .pth file puts that folder last on the path. Where both are installed, Python finds the
full package first.
"""

import re
import runpy
import tomllib
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

LEFT_OUT = {"htpy", "markupsafe", "pandas", "starlette", "streamlit", "uvicorn"}
OWN_FOLDER = "calltape_slim"
HOOK = "calltape.pth"
IN_SDIST = Path("source")
SOURCE = IN_SDIST if Path("PKG-INFO").exists() else Path("..")


class BuildInOwnFolder(build_py):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.build_lib = str(Path(self.build_lib, OWN_FOLDER))

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            hook = (SOURCE / HOOK).read_text("utf-8").replace("(sitedir, ", f'(sitedir, "{OWN_FOLDER}", ')
            Path(f"{self.build_lib}.pth").write_text(f"{OWN_FOLDER}\n{hook}", "utf-8")


class SdistWithSource(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        """Puts the source inside the archive. Setuptools would copy it to `..` of there."""
        shared = {Path(name) for name in files if Path(name).is_relative_to(SOURCE)}
        shared |= {SOURCE / "pyproject.toml", SOURCE / HOOK}
        super().make_release_tree(base_dir, [name for name in files if Path(name) not in shared])
        for path in shared:
            copy = Path(base_dir, IN_SDIST, path.relative_to(SOURCE))
            self.mkpath(str(copy.parent))
            self.copy_file(str(path), str(copy))


full = tomllib.loads((SOURCE / "pyproject.toml").read_text("utf-8"))
project, layout = full["project"], full["tool"]["setuptools"]
setup(
    version=runpy.run_path(str(SOURCE / "calltape" / "version.py"))["__version__"],
    classifiers=project["classifiers"],
    python_requires=project["requires-python"],
    install_requires=[line for line in project["dependencies"] if re.split(r"[^\w.-]", line)[0] not in LEFT_OUT],
    extras_require={"postgres": project["optional-dependencies"]["postgres"]},
    entry_points={"console_scripts": [f"{name} = {target}" for name, target in project["scripts"].items()]},
    packages=layout["packages"],
    package_dir={package: (SOURCE / folder).as_posix() for package, folder in layout["package-dir"].items()},
    package_data={"": layout["package-data"]["*"]},
    include_package_data=False,
    cmdclass={"build_py": BuildInOwnFolder, "sdist": SdistWithSource},
)

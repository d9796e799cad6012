"""Builds the extension and the adapters with the Makefile, which alone knows how each file is compiled."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# The adapters are no Python modules. They are listed as extensions so that each kind of install puts them beside _core.
EXTENSIONS = ["_core", "ggml-preload", "ggml-adapter"]


class BuildWithMake(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """Python 3.15 would add the platform to the name, and older versions could not import that."""
        suffix = ".abi3.so" if fullname.endswith("_core") else ".so"
        return os.path.join(*fullname.split(".")) + suffix

    def build_extension(self, ext: Extension) -> None:
        if not shutil.which("pkg-config") or subprocess.call(
            ["pkg-config", "--exists", "liburing", "jansson", "libxxhash", "libprotobuf-c", "zlib"]
        ):
            raise SystemExit(
                "Building ringdump needs GCC 16 and five libraries. On Debian or Ubuntu:\n"
                "    sudo apt-get install make pkg-config python3-dev liburing-dev libjansson-dev libxxhash-dev"
                " libprotobuf-c-dev protobuf-c-compiler zlib1g-dev\n"
                "Without root, take them from conda-forge, as docs/install.md shows."
            )
        target = Path(self.get_ext_fullpath(ext.name))
        built = Path(self.build_temp, target.name)
        variables = [f"BUILD={self.build_temp}", f"PYTHON_INCLUDE={sysconfig.get_path('include')}"]
        subprocess.check_call(["make", "-s", f"-j{os.cpu_count()}", *variables, str(built)])
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(built, target)


setup(
    version=re.findall(r'RD_VERSION "(.*)"', Path("include/ringdump/ringdump.h").read_text())[0],
    ext_modules=[Extension(f"ringdump.{name}", [], py_limited_api=True) for name in EXTENSIONS],
    cmdclass={"build_ext": BuildWithMake},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)

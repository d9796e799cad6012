"""Builds the extension with the Makefile, which alone knows how each file is compiled."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildWithMake(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """Python 3.15 would add the platform to the name, and older versions could not import that."""
        return os.path.join(*fullname.split(".")) + ".abi3.so"

    def build_extension(self, ext: Extension) -> None:
        if not shutil.which("pkg-config") or subprocess.call(
            ["pkg-config", "--exists", "liburing", "jansson", "libxxhash", "libprotobuf-c"]
        ):
            raise SystemExit(
                "Building ringdump needs a C compiler and four libraries. On Debian or Ubuntu:\n"
                "    sudo apt-get install gcc make pkg-config python3-dev liburing-dev libjansson-dev libxxhash-dev"
                " libprotobuf-c-dev protobuf-c-compiler\n"
                "Without root, take them from conda-forge, as docs/install.md shows."
            )
        built = Path(self.build_temp, "_core.abi3.so")
        variables = [f"BUILD={self.build_temp}", f"PYTHON_INCLUDE={sysconfig.get_path('include')}"]
        subprocess.check_call(["make", "-s", f"-j{os.cpu_count()}", *variables, str(built)])
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(built, target)


setup(
    version=re.findall(r'RD_VERSION "(.*)"', Path("include/ringdump/ringdump.h").read_text())[0],
    ext_modules=[Extension("ringdump._core", [], py_limited_api=True)],
    cmdclass={"build_ext": BuildWithMake},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)

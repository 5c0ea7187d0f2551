"""Configures lit: every .mlir file under this folder is a test."""

import os
import sys
import sysconfig
from importlib.resources import files
from pathlib import Path

import lit.formats

config = globals()["config"]
root = Path(__file__).resolve().parent

config.name = "Ferrule"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(root)
config.test_exec_root = str(root.parent / "build" / "lit")
config.substitutions.append(("%python", f'"{sys.executable}"'))

# The commands come from this interpreter's environment; FileCheck, `not` and split-file from the LLVM wheel.
folders = [sysconfig.get_path("scripts"), str(files("llvm") / "bin"), config.environment["PATH"]]
config.environment["PATH"] = os.pathsep.join(folders)
config.environment["FERRULE_CACHE_DIR"] = str(root.parent / "build" / "lit" / "cache")

"""Importing this module adds every family of ops to the `ferrule` dialect."""

from ferrule.dialect.definition import import_all

import_all("ferrule.dialect")

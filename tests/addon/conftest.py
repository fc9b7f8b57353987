"""Add-on tests run on the built zip, installed as a real extension in an empty profile."""

import atexit
import os
import shutil
import tempfile

import pytest

PROFILE_DIRECTORY = tempfile.mkdtemp(prefix="splatsmith-profile-")
atexit.register(shutil.rmtree, PROFILE_DIRECTORY, ignore_errors=True)
os.environ["BLENDER_USER_RESOURCES"] = PROFILE_DIRECTORY
os.environ["SPLATSMITH_DATA"] = f"{PROFILE_DIRECTORY}/data"

import bpy  # noqa: E402  bpy reads BLENDER_USER_RESOURCES on import.

bpy.ops.extensions.package_install_files(
    filepath=os.environ["SPLATSMITH_ZIP"], repo="user_default", enable_on_install=True
)


@pytest.fixture(autouse=True)
def empty_file():
    bpy.ops.wm.read_homefile(use_empty=True)

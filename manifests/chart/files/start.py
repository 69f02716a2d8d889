"""Become an HSDS node, with settings laid over the image's own config.yml.

HSDS casts an override to the type of the default, so only a whole config.yml can hold a fraction.
"""

import json
import os
import sys
from importlib.resources import files
from pathlib import Path

import yaml

program, settings = sys.argv[1], json.loads(sys.argv[2])

# HSDS's own order of search.
folders = [os.environ["CONFIG_DIR"]] if "CONFIG_DIR" in os.environ else [".", "/config", "/etc/hsds"]
paths = (Path(folder, name) for folder in folders for name in ("config.yml", "config.yaml"))
found = next(filter(Path.is_file, paths), None)
source = found or files("admin.config") / "config.yml"
config = yaml.safe_load(source.read_text())
if unknown := sorted(settings.keys() - config.keys()):
    sys.exit(f"HSDS has no setting named {', '.join(unknown)}: see {source}")

if "root_dir" in settings:
    Path(settings["root_dir"], settings["bucket_name"]).mkdir(exist_ok=True)

folder = Path(os.environ["GENERATED_CONFIG_DIR"], program)
folder.mkdir(exist_ok=True)
(folder / "config.yml").write_text(yaml.safe_dump(config | settings))
if (override := Path(found.parent if found else folders[-1], "override.yml")).is_file():
    os.environ.setdefault("CONFIG_OVERRIDE_PATH", str(override))
os.execvpe(program, [program], os.environ | {"CONFIG_DIR": str(folder)})

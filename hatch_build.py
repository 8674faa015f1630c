"""Puts the kernels into a wheel or an editable install. Run as a script, it writes a wheel for every system."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))
import build_kernels  # noqa: E402

ZIGLANG = "ziglang>=0.17.1,<0.18"  # a C compiler for every system


class KernelsHook(BuildHookInterface):
    """MINIGRAD_TARGET names the platform of a wheel for another system, and MINIGRAD_KERNELS=0 builds nothing."""

    def dependencies(self):
        if os.environ.get("MINIGRAD_KERNELS") == "0":
            return []
        lacks_compiler = build_kernels.own_target() and not build_kernels.system_compiler()
        return [ZIGLANG] if os.environ.get("MINIGRAD_TARGET") or lacks_compiler else []

    def initialize(self, version, build_data):
        target = os.environ.get("MINIGRAD_TARGET")
        if os.environ.get("MINIGRAD_KERNELS") == "0" and not target:
            return
        self.folder = tempfile.TemporaryDirectory()
        command = [sys.executable, ROOT / "build_kernels.py"]
        if version == "editable":
            build_data.setdefault("dependencies", []).extend(self.dependencies())  # to build again when the C changes
        else:
            command += ["--into", self.folder.name, *(["--target", target] if target else [])]
        # Only a wheel that is made for others must have the kernels.
        if subprocess.run(command, check=bool(target)).returncode:
            self.app.display_warning("minigrad is installed without its kernels, and will run on NumPy alone")
        for module in Path(self.folder.name).iterdir():
            build_data["force_include"][str(module)] = f"minigrad/backends/_cpu/{module.name}"
            build_data.update(pure_python=False, **({"tag": f"cp311-abi3-{target}"} if target else {"infer_tag": True}))


if __name__ == "__main__":
    for platform in sys.argv[1:] or build_kernels.TARGETS:
        if platform not in build_kernels.TARGETS:
            sys.exit(f"there is no wheel for {platform}; choose among {', '.join(build_kernels.TARGETS)}")
        os.environ["MINIGRAD_TARGET"] = platform
        print(*WheelBuilder(str(ROOT)).build(versions=["standard"]), flush=True)

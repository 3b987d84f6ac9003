"""A program that installs conda-forge's PostgreSQL with plpython3u: VERSION PREFIX."""

import asyncio
import os
import sys
from pathlib import Path


async def fetch(version: str, prefix: Path) -> None:
    import rattler

    packages = await rattler.solve(
        ["conda-forge"],
        [f"postgresql {version}.*", f"postgresql-plpython {version}.*"],
        gateway=rattler.Gateway(cache_dir=prefix.parent / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, prefix, cache_dir=prefix.parent / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(fetch(sys.argv[1], Path(sys.argv[2])))
    except ModuleNotFoundError:
        sys.exit('that takes py-rattler, which comes with the "sandbox" extra.')
    except Exception as error:  # rattler's errors share no narrower base class.
        sys.exit(str(error))
    # rattler's threads can outlive its work, and abort the process if Python shuts down under them.
    os._exit(0)

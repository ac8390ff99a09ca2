import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from support import ROOT, python, run

PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")


@pytest.fixture
def checkout():
    """A copy of the sources, so that building leaves nothing in the real ones."""
    folder = Path("checkout").absolute()
    for name in ("lrlog", "integrations"):
        shutil.copytree(ROOT / name, folder / name, True, shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def check_it_logs_a_run_once_installed(source):
    run(*PIP, "install", *OFFLINE, "--target=site", source)
    done = python(
        """
        import lrlog, torch
        optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 0.5)
        with lrlog.attach(optimizer, lrlog.TensorBoardSink("tb")):
            optimizer.step()
        print(lrlog.read("tb")[0].value, lrlog.integrations.torch.__file__)
        """,
        PYTHONPATH="site",
    )
    assert done.stdout.startswith(f"0.5 {Path('site').absolute()}")


def test_the_wheel_holds_the_whole_tree_under_one_package(checkout):
    expected = {
        f"lrlog/{path.relative_to(checkout)}" for path in checkout.glob("integrations/**/*.py")
    }
    expected |= {str(path.relative_to(checkout)) for path in checkout.glob("lrlog/**/*.py")}
    run(*PIP, "wheel", *OFFLINE, checkout)
    (wheel,) = Path().glob("*.whl")
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert names == expected | {"lrlog/py.typed"}
    check_it_logs_a_run_once_installed(wheel)


def test_it_installs_from_a_git_url(checkout):
    git = ("git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        run(*git, *command)
    check_it_logs_a_run_once_installed(f"git+{checkout.as_uri()}")

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import ppl_shrinkage as ps

ROOT = Path(__file__).parents[1]


def run_python(code, **options):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr


def test_importing_changes_no_jax_setting_and_loads_no_plotting():
    run_python(
        "import sys, jax, numpyro; before = dict(jax.config.values)\n"
        "from ppl_shrinkage import *\n"
        "assert jax.config.values == before and 'matplotlib' not in sys.modules"
    )


def test_help_does_not_import_jax():
    run_python(
        "import sys; from ppl_shrinkage.cli.main import app\n"
        "app(['fit', '--help'], standalone_mode=False); assert 'jax' not in sys.modules"
    )


def test_every_public_name_has_its_own_docstring():
    for name in ps.__all__:
        assert not getattr(ps, name).__doc__.startswith(f"{name}("), name
    with pytest.raises(AttributeError, match="no_such_name"):
        _ = ps.no_such_name


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert set(ps.__all__) - set(listed) == set()


def blocks_in(page):
    """A page's Python, and in the table guide its commands too, in order."""
    found = re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for language, code in found:
        if language == "python":
            yield code
        elif page.name == "table-guide.md" and code.startswith("ppl-shrinkage"):
            command = [sys.executable, "-m", "ppl_shrinkage", *code.split()[1:]]
            yield f"import subprocess; subprocess.run({command}, check=True)"


PAGES = [ROOT / "README.md", *(p for p in sorted(ROOT.glob("docs/*.md")) if any(blocks_in(p)))]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # ArviZ's, of any single row
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_documented_code_runs(tmp_path, monkeypatch, page):
    code = "\n".join(blocks_in(page))
    assert "ps." in code
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text(code, "utf-8")
    runpy.run_path("page.py", run_name="__main__")

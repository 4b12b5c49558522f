import re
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


def code_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


PAGES = [ROOT / "README.md", *filter(code_in, sorted(ROOT.glob("docs/*.md")))]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_documented_code_runs(tmp_path, page):
    assert "ps." in code_in(page)
    run_python(code_in(page), cwd=tmp_path)

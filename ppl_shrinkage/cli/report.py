"""`fit --report`: one HTML page that needs no other file and runs no script."""

import base64
import io
import warnings
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from ppl_shrinkage.analysis.plots.predictions import draw_calibration, draw_predictions
from ppl_shrinkage.analysis.plots.ranking import draw_ranking
from ppl_shrinkage.analysis.totals import Totals
from ppl_shrinkage.cli import summary
from ppl_shrinkage.cli.plain_words import five_sentences, round_size
from ppl_shrinkage.cli.training_table import TrainingTable
from ppl_shrinkage.estimators.assessment import Assessment
from ppl_shrinkage.estimators.dependence import draw_dependence
from ppl_shrinkage.support.files import atomic_writer
from ppl_shrinkage.tables.encoder import Encoder

_MOST_EFFECTS = 6
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }}
h2 {{ margin-top: 2.2rem; border-bottom: 1px solid #ddd; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #eee; text-align: left; }}
img {{ max-width: 100%; vertical-align: top; margin: .8rem .5rem 0 0; }}
.problem {{ border-left: 4px solid #d55e00; padding-left: .8rem; }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""


def write_report(
    path: Path,
    data: TrainingTable,
    encoder: Encoder,
    estimator: Any,
    assessment: Assessment,
    model: list[str],
    warned: list[str],
) -> None:
    """`model` holds sentences on how it was fitted, and `warned` every warning of the fit."""
    # The figures' font lacks some scripts. The tables give every name as text.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        body = "\n".join(_sections(data, encoder, estimator, assessment, model, warned))
    page = _PAGE.format(title=escape(f"Predicting {data.y.name}"), body=body)
    with atomic_writer(path) as file:
        file.write(page.encode(errors="replace"))


def _sections(
    data: TrainingTable,
    encoder: Encoder,
    estimator: Any,
    assessment: Assessment,
    model: list[str],
    warned: list[str],
) -> Iterator[str]:
    sentences = five_sentences(data, encoder, estimator, assessment, bool(warned))
    yield f"<ul>{''.join(f'<li>{escape(sentence)}</li>' for sentence in sentences)}</ul>"

    if warned:
        yield "<h2>Warnings</h2>"
        yield from (_paragraph(text, "problem") for text in warned)

    yield "<h2>How well it predicts</h2>"
    yield _paragraph(" ".join(model))
    yield _paragraph(summary.scoring_method(data, encoder, assessment))
    if assessment.held_out is not None and assessment.scores is not None:
        yield summary.score_table(assessment.scores).to_html(border=0)
        yield _image(draw_predictions(assessment.held_out), "Predicted against observed")
        yield _image(draw_calibration(assessment.held_out), "Calibration")

    if assessment.totals:
        yield "<h2>Whether the predictions add up</h2>"
        yield from _totals(assessment.totals)

    yield "<h2>Diagnosis</h2>"
    diagnosis = assessment.diagnosis
    yield _paragraph(diagnosis.verdict)
    yield from (_paragraph(problem, "problem") for problem in diagnosis.problems.values())
    yield from map(_paragraph, diagnosis.findings + diagnosis.notes)

    yield "<h2>Relevance: the columns that matter</h2>"
    yield _paragraph(
        "Relevance is how far predictions move when a column is shuffled, in standard deviations "
        "of the target or in probability. A column is selected if it clearly helps, even if only "
        "to say how unsure a prediction is. Any other may still have an effect, which these rows "
        "do not show clearly. Correlated columns share their relevance, and it shows no cause."
    )
    yield from map(_paragraph, summary.describe_unselected(estimator))
    yield _image(draw_ranking(estimator.relevance(), "columns"), "Relevance of the columns")
    relevance = estimator.relevance().sort_values("relevance", ascending=False, kind="stable")
    top = relevance.index[relevance["selected"]][:_MOST_EFFECTS]
    yield "<h2>The effect of each top column</h2>"
    yield _paragraph(
        "The average prediction when every row is given that value. The 90% band shows how "
        "unsure the model is of that average, and leaves out the noise."
        if len(top)
        else "No column was selected."
    )
    for name in top:
        yield _image(draw_dependence(estimator.table_fit_.model, data.x, name), f"Effect of {name}")

    yield "<h2>How the table was read</h2>"
    yield _paragraph(" ".join([summary.headline(data), *data.notes]))
    columns = relevance[["relevance"]].assign(
        effect=relevance["selected"].map({True: "clear (selected)", False: "not clear here"}),
        **{"read as": summary.column_readings(encoder)},
    )
    yield columns.rename_axis(None).to_html(border=0, float_format="{:.3f}".format)


def _totals(totals: Totals) -> Iterator[str]:
    yield _paragraph(
        f"The averages of {totals.name} over the same rows"
        + ", and over each tenth of them, from the lowest predictions to the highest"
        * bool(totals.tenths)
        + ". Few rows, or a few large values, can make them differ by chance."
        + totals.explain_dashes(totals.tenths)
    )
    named = {"all rows": totals.overall} | {
        f"tenth {number}": total for number, total in enumerate(totals.tenths, 1)
    }
    rows = [
        (
            round_size(t.predicted),
            round_size(t.actual),
            totals.spelt(t),
            "no" if t.miss > 1 else "yes",
        )
        for t in named.values()
    ]
    columns = ["predicted", "actual", totals.heading.lower(), "within chance"]
    yield pd.DataFrame(rows, list(named), columns).to_html(border=0)


def _paragraph(text: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def _image(figure: Any, description: str) -> str:
    figure.savefig(image := io.BytesIO(), format="png", dpi=160, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    width = round(figure.get_figwidth() * 84)
    return f'<img src="{source}" width="{width}" alt="{escape(description)}">'

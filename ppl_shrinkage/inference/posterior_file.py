"""How a `Posterior` is laid out in a model file."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.stored import Replay
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.specs import from_spec, to_spec
from ppl_shrinkage.inference.structure import Survey
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model, Source
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.support import trees

FILE_KIND = "posterior"


def file_content(
    source: Source, params: Mapping[str, np.ndarray], inputs: Inputs, record: Record
) -> dict[str, Any]:
    network = None
    if isinstance(source.model, Network):
        with suppress(TypeError):  # it holds the user's code, so `load` will ask for it
            network = to_spec(source.model)
    return {
        "network": network,
        "guide": asdict(source.family) if isinstance(source, EMGuide) else None,
        "params": params,
        "record": asdict(record),
        "data": trees.to_json(inputs.rows),
        "model_kwargs": trees.to_json(inputs.shared),
    }


class SavedPosterior:
    """A posterior file's content, checked and waiting for its model."""

    def __init__(self, content: Mapping[str, Any]) -> None:
        self.network: Network | None = from_spec(content["network"])
        self._params = {name: np.asarray(value) for name, value in content["params"].items()}
        self._record = Record.from_json(content["record"])
        self._guide_options = content["guide"] and dict(content["guide"])
        self._inputs = Inputs.of(*(trees.from_json(content[k]) for k in ("data", "model_kwargs")))

    def parts(self, model: Model) -> tuple[Source, dict[str, np.ndarray], Inputs, Record, Survey]:
        """The arguments of `Posterior`."""
        if self._record.pruned and self.network and isinstance(model, Network):
            model = self.network  # whoever passes the network of the fit means its pruned form
        options = self._guide_options
        source: Source = Replay(model) if options is None else EMGuide(model, **options)
        survey = Survey.of(source, self._inputs)
        check_shapes(self._params, survey, self._record)
        return source, self._params, self._inputs, self._record, survey


def check_shapes(params: Mapping[str, np.ndarray], survey: Survey, record: Record) -> None:
    saved = {name: value.shape[2 * record.is_sampled :] for name, value in params.items()}
    wanted = survey.given.latent_sites if record.is_sampled else survey.given.params
    for name in sorted(saved.keys() | wanted.keys()):
        if saved.get(name) != wanted.get(name):
            raise ValueError(
                f"This is not the model that was saved: {name!r} is "
                f"{saved.get(name, 'absent')} in the file and {wanted.get(name, 'absent')} in "
                "the model. Pass the model that was fitted."
            )

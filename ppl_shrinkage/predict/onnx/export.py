"""Writing the graph to a file. Of this package, only this module can be imported without ONNX."""

from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.support.checks import check_coverage
from ppl_shrinkage.support.files import PathLike, atomic_writer, check_writable


def write_onnx(model: FittedModel, path: PathLike, coverage: float = 0.9) -> None:
    """Write one graph, with an input for each column in use and the outputs of `predict`."""
    check_coverage(coverage)
    check_writable(path)
    try:
        import onnx  # noqa: F401
    except ImportError as error:
        raise ValueError("Exporting needs ONNX: pip install 'ppl-shrinkage[onnx]'.") from error
    from ppl_shrinkage.predict.onnx.model import onnx_model

    content = onnx_model(model, coverage).SerializeToString()
    with atomic_writer(path) as file:
        file.write(content)

"""The pipeline of `train` and `adapt`: load data, run the stages, select, calibrate, save and evaluate."""

import time

from fdd_cli.data.split import sort_by_content
from fdd_cli.features.feature_set import AdaptationData
from fdd_cli.pipeline.data_loader import DataLoader
from fdd_cli.pipeline.evaluator import Evaluator
from fdd_cli.pipeline.finalization import finalize_run
from fdd_cli.pipeline.run_writer import RunWriter
from fdd_cli.runtime.distributed import run_on_rank_zero
from fdd_cli.schemas.runs import TrainReport
from fdd_cli.utils.progress import log_info


def run_pipeline(loader: DataLoader, writer: RunWriter, start_time: float) -> TrainReport:
    """Make or resume the run of `writer` from the data of `loader`. `start_time` is from `time.monotonic`."""
    writer.require_same_inputs(loader)
    if writer.previous and writer.run.is_finished:
        log_info("This run is already finished.")
        return writer.run.read_report()
    data = loader.load_data()
    evaluator = _build_evaluator(loader, data)
    run_on_rank_zero(lambda: writer.start_run(loader))
    result = loader.fit_candidates(data, evaluator, writer.run)

    def finish() -> TrainReport:
        report = finalize_run(loader, writer.run, data, result, evaluator)
        return writer.finish_run(report.model_copy(update={"seconds": round(time.monotonic() - start_time, 1)}))

    return run_on_rank_zero(finish)


def _build_evaluator(loader: DataLoader, data: AdaptationData) -> Evaluator:
    target, annotations = loader.target, loader.annotations
    images = loader.encode_samples(target.test, "the test split") if target.test else data.target
    samples = annotations.filter_unannotated(target.test or sort_by_content(target.samples))
    images = images.subset(annotations.get_unannotated_mask(images.fingerprints))
    return Evaluator(
        samples, images, annotations.classes.match(target, samples), data.validation, loader.device_context
    )

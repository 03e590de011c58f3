"""imbalanced-learn's pipeline. The default adapter suits its samplers and other estimators."""

from typing import Any

from shmtune.estimators.sklearn import PipelineAdapter


class SamplingPipelineAdapter(PipelineAdapter):
    """Describes a pipeline whose steps may also be samplers, which change the training rows."""

    def resamples(self, step: Any) -> bool:
        return hasattr(step, "fit_resample")


ADAPTERS = (SamplingPipelineAdapter(),)

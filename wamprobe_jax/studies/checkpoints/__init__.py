"""Which cheap score ranks a training run's checkpoints as a costly outcome does?"""

from wamprobe_jax.studies.checkpoints.study import STUDY

__all__ = ["STUDY"]

"""The components that know neither robots nor text."""

from tokexp.registry import Entry
from tokexp.stages.options import MergeOptions, RolloutOptions

ENTRIES = [
    Entry("stage", "adjacent", "tokexp.stages.adjacent:ADJACENT", (MergeOptions,)),
    Entry("stage", "rollout", "tokexp.stages.adjacent:ROLLOUT", (RolloutOptions,)),
    Entry("measure", "bias", "tokexp.pipeline.bias:BIAS"),
]

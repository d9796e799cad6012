"""The ways to lay one training job out over ranks. Each trains the same weights on the same global batches."""

from dataclasses import dataclass

BATCH = 12
MICRO_BATCH = 3
TOKENS = 16
VOCABULARY = 80


@dataclass(frozen=True)
class Layout:
    replicate: int = 1
    shard: int = 1
    tensor: int = 1
    pipeline: int = 1
    context: int = 1
    ring: bool = False  # Whether context parallelism has torch's ring attention, or the launcher's stand-in.
    expert: int = 1
    accumulate: int = 1
    schedule: str = "1F1B"
    stages: tuple[tuple[str, ...], ...] | None = None  # The modules of each stage, if not torchtitan's own choice.
    loss_parallel: bool = True
    checkpoint: str = "none"
    compiler: str | None = None
    dtype: str = "float32"
    model: str = "llama"
    corrected: bool = True  # Whether the launcher mends the gradients that torchtitan scales wrongly.
    steps: int = 4

    @property
    def ranks(self):
        return self.replicate * self.shard * self.tensor * self.pipeline * self.context

    def one_process(self):
        """The job to compare this one with: eager, and in f32."""
        return Layout(model=self.model, steps=self.steps)


HEALTHY = {
    "accumulation": Layout(accumulate=2),
    "ddp": Layout(replicate=2),
    "ddp-accumulation": Layout(replicate=2, accumulate=2),
    "fsdp": Layout(shard=2),
    "fsdp-uneven": Layout(shard=3),
    "hsdp": Layout(replicate=2, shard=2),
    "tp": Layout(tensor=2),
    "tp-whole-loss": Layout(tensor=2, loss_parallel=False),
    "pp": Layout(pipeline=2),
    "pp-four-stages": Layout(pipeline=4),
    "pp-interleaved": Layout(pipeline=2, schedule="Interleaved1F1B"),
    "fsdp-tp": Layout(shard=2, tensor=2),
    "fsdp-pp": Layout(shard=2, pipeline=2),
    "fsdp-pp-interleaved": Layout(shard=2, pipeline=2, schedule="Interleaved1F1B"),
    "tp-pp": Layout(tensor=2, pipeline=2),
    "fsdp-checkpoint": Layout(shard=2, checkpoint="full"),
    "tp-checkpoint": Layout(tensor=2, checkpoint="selective"),
    "pp-checkpoint": Layout(pipeline=2, checkpoint="full"),
    "ddp-compile": Layout(replicate=2, compiler="aot_eager"),
    "fsdp-compile": Layout(shard=2, compiler="inductor"),
    "tp-compile": Layout(tensor=2, compiler="aot_eager"),
    "pp-compile": Layout(pipeline=2, compiler="aot_eager"),
    "fsdp-tp-compile-checkpoint": Layout(shard=2, tensor=2, compiler="aot_eager", checkpoint="full"),
    "cp": Layout(context=2),
    "experts-fsdp": Layout(model="experts", shard=2),
    "ep": Layout(model="experts", shard=2, expert=2),
    "fsdp-tp-bf16": Layout(shard=2, tensor=2, dtype="bfloat16"),
}

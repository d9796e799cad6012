"""A run of Weights & Biases, through its own library. Its usual settings and variables say where that goes."""

from pathlib import Path

from ringdump._options import StrPath
from ringdump._outputs import make_folders, set_modes
from ringdump._points import Points

# This process is not the job, so its machine, code and output say nothing about that.
_SETTINGS = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class Board:
    """W&B drops a row unless its `_step` rises. So the charts go by `step`, which `_step` equals until it goes back."""

    def __init__(self, folder: StrPath, file_mode: int) -> None:
        import wandb

        make_folders(Path(folder, "wandb"), file_mode)
        try:
            self._run = wandb.init(dir=folder, reinit="create_new", settings=wandb.Settings(**_SETTINGS))
        except wandb.Error as error:
            raise OSError(f"wandb could not begin a run: {error}") from error
        self._folder = Path(self._run.settings.sync_dir)
        self._file_mode = file_mode
        set_modes(self._folder, file_mode)
        self._run.define_metric("*", step_metric="step")
        self._next_row: int = self._run.step

    def send(self, points: Points) -> None:
        import wandb

        histograms = {tag: wandb.Histogram(np_histogram=bins) for tag, bins in points.histograms.items()}
        row = {**points.numbers, **histograms, "step": points.step, "_timestamp": points.time_s}
        number = max(points.step, self._next_row)
        self._run.log(row, step=number, commit=True)
        self._next_row = number + 1

    def flush(self) -> None:
        """The library sends its rows by itself."""

    def close(self) -> None:
        self._run.finish()
        set_modes(self._folder, self._file_mode)

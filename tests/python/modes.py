"""Each way to dump a PyTorch job, for the tests that must hold in all of them."""

import json
import os
import tempfile
from contextlib import contextmanager
from unittest import mock

import ringdump
from ringdump import _launched, _open_dumpers

SMALL = {"arena_size": "1MiB", "staging_size": "1MiB", "segment_size": "1MiB"}
EVERY_KIND = "input,output,grad_input,grad_output,param,param_grad,buffer,optimizer_state,loss"
MODES = {
    "default": {},
    "every kind": {"capture": EVERY_KIND, "data": "stats"},
    "operators": {"operators": True, "data": "tensor"},
    "replay": {"replay": True, "data": "stats"},
    "recorder": {"keep_last": 1, "keep_size": "4MiB"},
    "launched": {"data": "stats"},
}


@contextmanager
def launched(path, **options):
    """What `ringdump run` does within the job's process. It gives a function that returns the dumper, or None."""
    with tempfile.TemporaryDirectory() as markers:
        task = {"PATH": os.path.abspath(path), "OPENED": markers, "OPTIONS": json.dumps(SMALL | options)}
        with mock.patch.dict(os.environ, {f"RINGDUMP_RUN_{name}": text for name, text in task.items()}):
            finder = _launched._Dumping()
        finder.start()
        try:
            yield lambda: finder.opened and finder.opened.dumper
        finally:
            finder.stop()
            _open_dumpers.before_opening.remove(finder.step_aside)
            for dumper in _open_dumpers.all_open():
                dumper.close()


@contextmanager
def dumping(mode, path, make_job, **options):
    """Gives the model and the optimizer of `make_job()`, and a function that returns the dumper."""
    if mode == "launched":
        with launched(path, **MODES[mode] | options) as dumper:
            yield *make_job(), dumper
    else:
        model, optimizer = make_job()
        with ringdump.attach(model, path, optimizer=optimizer, **SMALL | MODES[mode] | options) as d:
            yield model, optimizer, lambda: d

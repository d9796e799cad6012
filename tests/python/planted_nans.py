"""Training jobs with a planted NaN or infinity. In each, the comment `# HERE` marks the line that makes it."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

FAULTS = {}
BAD_STEP = 2


def fault(phase, op, where="hidden", **options):
    """`where` is the part of the job that the function replaces, from BAD_STEP on."""

    def register(function):
        FAULTS[function.__name__] = {"function": function, "phase": phase, "op": op, "where": where, **options}
        return function

    return register


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)
        self.hidden = torch.tanh

    def forward(self, x):
        # This mask, and this buffer that is never read whole, must draw no blame.
        spare = torch.empty(64).fill_(torch.nan)
        spare[:8] = 1
        weights = (x @ x.T).masked_fill(torch.ones(len(x), len(x)).triu(1).bool(), -torch.inf).softmax(-1)
        return x * spare[:8] + self.down(self.hidden(self.up(weights @ x)))


def train(attach, name=None, steps=4):
    """Returns the weights. `attach(model)` gives a context manager."""
    planted = FAULTS.get(name, {"where": None})
    torch.manual_seed(0)
    model = nn.Sequential(Block(), Block())
    optimizer = torch.optim.AdamW(model.parameters(), foreach=planted.get("foreach"))
    with attach(model):
        for step in range(steps):
            parts = {"hidden": torch.tanh, "loss": functional.mse_loss, "update": lambda model, opt: opt.step()}
            parts["batch"] = lambda x: x
            if step >= BAD_STEP and name:
                parts[planted["where"]] = planted["function"]
            model[1].hidden = parts["hidden"]
            x = parts["batch"](torch.randn(6, 8))
            parts["loss"](model(x), torch.ones(6, 8)).backward()
            parts["update"](model, optimizer)
            optimizer.zero_grad()
    return [parameter.detach() for parameter in model.parameters()]


@fault("forward", "log")
def log_of_negative(h):
    return torch.log(h)  # HERE


@fault("forward", "div")
def zero_variance(h):
    flat = h * 0
    spread = flat.std(-1, keepdim=True)
    return flat / spread  # HERE


@fault("forward", "exp")
def naive_softmax(h):
    e = (h * 1000).exp()  # HERE
    return e / e.sum(-1, keepdim=True)


@fault("forward", "exp")
def naive_softmax_of_masked_scores(h):
    scores = (h * 1000).masked_fill(h < 0, -torch.inf)
    e = scores.exp()  # HERE
    return e / e.sum(-1, keepdim=True)


@fault("forward", "softmax")
def row_that_is_all_masked(h):
    masked = h.masked_fill(torch.arange(6)[:, None] == 3, -torch.inf)
    return masked.softmax(-1)  # HERE


@fault("forward", "mul")
def mask_times_zero(h):
    mask = torch.full_like(h, -torch.inf)
    return h + mask * (h > 0)  # HERE


@fault("forward", "_to_copy")
def cast_overflows(h):
    large = h * 1e7
    half = large.half()  # HERE
    return functional.layer_norm(half.float(), [16])


@fault("forward", "acos")
def slice_written_in_place(h):
    out = h.clone()
    out[:, 3] = torch.acos(h[:, 3] + 5)  # HERE
    return out


@fault("forward", "log")
def after_a_harmless_nan(h):
    harmless = torch.sqrt(h.detach()).nan_to_num()
    return harmless + torch.log(h - 100)  # HERE


@fault("forward", "mean")
def mean_of_nothing(h):
    return h + h[h > 1e9].mean()  # HERE


@fault("backward", "div")
def square_root_of_zero(h):
    root = (h * 0).sqrt()  # HERE
    return root + h


@fault("backward", "pow")
def fractional_power_of_zero(h):
    return h + (h - h) ** 0.3  # HERE


@fault("backward", "rsqrt")
def arc_cosine_of_one(h):
    one = h * 0 + 1
    return h + one.acos()  # HERE


class Wrong(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient / torch.zeros_like(gradient)  # HERE


@fault("backward", "div", marked=Wrong)
def custom_backward(h):
    return Wrong.apply(h)


@fault("forward", "log1p")
def within_a_checkpoint(h):
    def inner(x):
        return torch.log1p(x - 100)  # HERE

    return checkpoint(inner, h, use_reentrant=False)


@fault("backward", "div")
def backward_of_a_checkpoint(h):
    def inner(x):
        return x + (x * 0).sqrt()  # HERE

    return checkpoint(inner, h, use_reentrant=False)


@fault("backward", "div")
def backward_of_a_reentrant_checkpoint(h):
    def inner(x):
        return x + (x * 0).sqrt()  # HERE

    return checkpoint(inner, h, use_reentrant=True)


@fault("forward", "nll_loss", where="loss")
def every_label_is_ignored(output, target):
    return functional.cross_entropy(output, torch.full((6,), -100))  # HERE


@fault("forward", "log", where="loss")
def log_of_zero_probability(output, target):
    probabilities = (output * 1e4).softmax(-1)
    logs = probabilities.log()  # HERE
    return -(logs * target).mean()


@fault("forward", "div", where="batch")
def batch_scaled_by_a_constant_column(x):
    x[:, 2] = 0
    return x / x.abs().amax(0)  # HERE


@fault("optimizer", "div", where="update")
def update_by_hand(model, optimizer):
    with torch.no_grad():
        for parameter in model.parameters():
            direction = parameter.grad / (parameter.grad * 0)  # HERE
            parameter -= 0.1 * direction


@fault("optimizer", "addcdiv", where="update", foreach=True)
def adam_without_epsilon(model, optimizer):
    optimizer.state.clear()
    optimizer.param_groups[0]["eps"] = 0
    model[0].up.bias.grad.zero_()
    optimizer.step()  # HERE


@fault("optimizer", "sqrt", where="update")
def clipping_by_hand(model, optimizer):
    total = sum(parameter.grad.sum() for parameter in model.parameters())
    norm = (-total.abs()).sqrt()  # HERE
    for parameter in model.parameters():
        parameter.grad /= norm
    optimizer.step()


def written_by_numpy(h):
    out = torch.zeros_like(h)
    out.numpy()[0, 0] = np.nan
    return h + out

"""Recording every operator, through a dispatch mode. docs/operators.md shows its use, and this specifies the records.

A name is MODULE/OPERATOR. In the backward pass the autograd node comes between the two, and under a checkpoint the word
`recomputed` does. Code outside the model has `outside` or `optimizer` for its module. `call` counts the operators of
one name in a step, and an operator on lists counts once for each position. The operators `output`, `loss`, `gradient`,
`weight` and `state` only mark a tensor that the job acts on, and `exception` marks the point at which the job raised.

Each written output has a record, after those of the call's inputs. An input has one if tensors are stored, or if no
earlier record of the step has just its values. A complex tensor is recorded as pairs of reals. The attributes are:

operator       Its `op`, `file`, `line`, `source`, `module` and `phase`.
inputs         The records that an output was computed from, or that may have written an input, each as
               [name, kind, index, call]. A fifth item of -1 means the step before. A NaN or an infinity that came
               through `.item()` adds its tensor's. Past 64 the list is empty, and each input has its own record.
unseen_writer  For an input: an allocation, a collective or a non-blocking copy that may have written it unrecorded.
reaches        `loss`, `output`, `gradient`, `weight` or `state`, if the tensor is one.
may_be_loss    True for a scalar outside the model that has a graph, or that one of torch's losses gave.
literal        True if an argument was a NaN or an infinity, as in a mask, and for attention's log-sum-exp.
absorbs_masks  True for fused attention and its backward: an infinity in the result is its own, though it read a mask.
random         True if the operator draws random numbers.
arguments      If tensors are stored: the call's `args` and `kwargs`, in the forms of arguments.py.
"""

# What a run may ask of torch. A run can come from anyone, so it may name only operators that are known to compute on
# their arguments alone, and only tensors that lie within their memory. A replay and the script of `repro` share this.

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

MOST_ELEMENTS = 1 << 36

# Names in `torch.ops.aten`. Each also stands for its forms NAME_, NAME_backward, NAME_forward, NAME_copy and
# _foreach_NAME. Left out are those that reach a file, a stream or another process, those that rebind a tensor's memory,
# and those that are made to take indices on trust, such as `_unsafe_index`.
_ELEMENTWISE = """
    abs absolute acos acosh add addcdiv addcmul angle asin asinh atan atan2 atanh bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min clip complex conj _conj
    conj_physical _conj_physical copysign cos cosh deg2rad digamma div divide eq erf erfc erfinv exp exp2 expm1
    float_power floor floor_divide fmax fmin fmod frac frexp gcd ge gt heaviside hypot i0 igamma igammac imag isclose
    isfinite isin isinf isnan isneginf isposinf lcm ldexp le lerp lgamma log log10 log1p log2 logaddexp logaddexp2
    logical_and logical_not logical_or logical_xor logit lt maximum minimum mul multiply mvlgamma nan_to_num ne neg
    _neg_view nextafter polar polygamma pow rad2deg real reciprocal remainder resolve_conj resolve_neg round rsqrt rsub
    sgn sign signbit sin sinc sinh sqrt square sub subtract tan tanh true_divide trunc where xlogy __and__ __or__
    __xor__ __lshift__ __rshift__ __iand__ __ior__ __ixor__ __ilshift__ __irshift__
    special_airy_ai special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1 special_entr special_erfcx
    special_i0e special_i1 special_i1e special_log_ndtr special_modified_bessel_i0 special_modified_bessel_i1
    special_modified_bessel_k0 special_modified_bessel_k1 special_ndtr special_ndtri special_scaled_modified_bessel_k0
    special_scaled_modified_bessel_k1 special_spherical_bessel_j0 special_xlog1py special_zeta
    special_chebyshev_polynomial_t special_chebyshev_polynomial_u special_chebyshev_polynomial_v
    special_chebyshev_polynomial_w special_hermite_polynomial_h special_hermite_polynomial_he
    special_laguerre_polynomial_l special_legendre_polynomial_p
"""
_REDUCTIONS = """
    all allclose amax amin aminmax any argmax argmin argsort bincount bucketize count_nonzero cummax cummin cumprod
    cumsum diff dist equal histc histogram kthvalue linalg__powsum linalg_norm linalg_vector_norm logcumsumexp
    logsumexp max mean median min mode nanmean nanmedian nansum nonzero norm powsum prod quantile renorm searchsorted
    segment_reduce sort std std_mean sum topk trace _unique _unique2 unique_consecutive unique_dim var var_mean
    _is_all_true _is_any_true is_nonzero is_same_size item _local_scalar_dense _assert_async _assert_tensor_metadata
"""
_SHAPES_AND_INDICES = """
    alias as_strided as_strided_scatter block_diag broadcast_tensors broadcast_to cat channel_shuffle chunk clone col2im
    constant_pad_nd contiguous copy detach diag diag_embed diagonal diagonal_scatter expand expand_as flatten flip
    gather im2col index index_add index_fill index_put index_reduce index_select lift_fresh masked_fill masked_scatter
    masked_select movedim mT narrow numpy_T one_hot pad permute pixel_shuffle pixel_unshuffle put reflection_pad1d
    reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d replication_pad2d replication_pad3d
    reshape _reshape_alias reshape_as roll rot90 scatter scatter_add scatter_reduce select select_scatter slice
    slice_scatter split split_with_sizes squeeze stack t take take_along_dim tile to _to_copy transpose tril triu
    type_as unbind unflatten unfold unsafe_split unsafe_split_with_sizes _unsafe_view unsqueeze view view_as
    view_as_complex view_as_real is_pinned _pin_memory
"""
_NEW_VALUES = """
    arange bernoulli binomial blackman_window cauchy empty empty_like exponential eye fill full full_like geometric
    hamming_window hann_window kaiser_window linspace log_normal logspace multinomial new_empty new_empty_strided
    new_full new_ones new_zeros normal ones ones_like poisson rand rand_like randint randint_like randn randn_like
    random randperm scalar_tensor uniform zero zeros zeros_like _dirichlet_grad _sample_dirichlet _standard_gamma
    _standard_gamma_grad
"""
_LINEAR_ALGEBRA = """
    addbmm addmm _addmm_activation addmv addr baddbmm bilinear bmm cdist _cdist cholesky cholesky_inverse cholesky_solve
    cosine_similarity dot einsum _euclidean_dist _fft_c2c _fft_c2r _fft_r2c geqrf _grouped_mm _int_mm linear matmul mm
    mv ormqr outer pairwise_distance _pdist _scaled_mm _scaled_mm_v2 _scaled_grouped_mm tensordot triangular_solve
    _trilinear vdot _linalg_check_errors linalg_cholesky_ex linalg_cross _linalg_det linalg_eig _linalg_eigh
    linalg_eigvals _linalg_eigvals linalg_householder_product linalg_inv_ex linalg_lstsq linalg_lu linalg_lu_factor_ex
    linalg_lu_solve linalg_matrix_exp linalg_pinv linalg_qr _linalg_slogdet _linalg_solve_ex linalg_solve_triangular
    _linalg_svd lu_unpack
"""
_LAYERS = """
    celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid mish prelu _prelu_kernel relu
    relu6 rrelu_with_noise selu sigmoid silu softplus softshrink threshold
    log_softmax _log_softmax _log_softmax_backward_data _masked_softmax _safe_softmax softmax _softmax
    _softmax_backward_data dropout native_dropout embedding embedding_dense_backward embedding_renorm _embedding_bag
    _embedding_bag_forward_only
    batch_norm _batch_norm_no_update _batch_norm_with_update batch_norm_backward_elemt batch_norm_backward_reduce
    batch_norm_elemt batch_norm_gather_stats_with_counts batch_norm_stats cudnn_batch_norm miopen_batch_norm
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training group_norm native_group_norm
    instance_norm layer_norm native_layer_norm rms_norm _fused_rms_norm _weight_norm_interface
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution
    adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool3d
    adaptive_max_pool2d adaptive_max_pool3d avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d
    max_pool2d_with_indices max_pool3d_with_indices max_unpool2d max_unpool3d
    affine_grid_generator cudnn_affine_grid_generator cudnn_grid_sampler grid_sampler_2d grid_sampler_3d
    upsample_bicubic2d _upsample_bicubic2d_aa upsample_bilinear2d _upsample_bilinear2d_aa upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d upsample_trilinear3d
    scaled_dot_product_attention _scaled_dot_product_cudnn_attention _scaled_dot_product_efficient_attention
    _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu _efficient_attention
    _flash_attention _native_multi_head_attention _transformer_encoder_layer_fwd
    _cudnn_rnn gru lstm mkldnn_rnn_layer _thnn_fused_gru_cell _thnn_fused_lstm_cell _thnn_fused_lstm_cell_backward_impl
    fake_quantize_per_channel_affine_cachemask fake_quantize_per_tensor_affine_cachemask
    _fake_quantize_per_tensor_affine_cachemask_tensor_qparams
"""
_LOSSES_AND_UPDATES = """
    binary_cross_entropy binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy_loss ctc_loss _ctc_loss
    _cudnn_ctc_loss _use_cudnn_ctc_loss _use_miopen_ctc_loss hinge_embedding_loss huber_loss kl_div l1_loss
    margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss nll_loss2d nll_loss_nd
    poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss
    _amp_foreach_non_finite_check_and_unscale _amp_update_scale _fused_adagrad _fused_adam _fused_adamw _fused_sgd
"""
_GROUPS = (_ELEMENTWISE, _REDUCTIONS, _SHAPES_AND_INDICES, _NEW_VALUES, _LINEAR_ALGEBRA, _LAYERS, _LOSSES_AND_UPDATES)
_FORMS = ("{}", "{}_", "{}_backward", "{}_forward", "{}_copy", "{}_copy_", "_foreach_{}", "_foreach_{}_")
_ALLOWED = {form.format(name) for group in _GROUPS for name in group.split() for form in _FORMS}
_FUSED_UPDATES = ("_fused_adagrad", "_fused_adam", "_fused_sgd")


class RefusedError(ValueError):
    """What the run asks for cannot be done here. It is no error of the step's own."""


def operator_named(name: str) -> Any:
    """Such as "aten.exp.default"."""
    namespace, _, rest = name.partition(".")
    packet, _, overload = rest.partition(".")
    if namespace != "aten" or packet not in _ALLOWED:
        raise RefusedError(f"{name!r} is not among the operators that are known to compute on their arguments alone")
    operator = getattr(getattr(torch.ops.aten, packet, None), overload, None)
    # Without a kernel, it is a function of TorchScript on texts or lists.
    if not isinstance(operator, torch._ops.OpOverload) or not torch._C._dispatch_has_kernel(operator.name()):
        raise RefusedError(f"this torch has no operator {name!r}")
    return operator


def torch_constant(name: str) -> Any:
    constant = vars(torch).get(name)
    if not isinstance(constant, (torch.dtype, torch.layout, torch.memory_format)):
        raise RefusedError(f"{name!r} is no dtype or layout of this torch")
    return constant


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > 64 or any(type(size) is not int for size in shape) or abs(math.prod(shape)) > MOST_ELEMENTS:
        raise RefusedError(f"{shape!r:.200} is no shape of at most {MOST_ELEMENTS} elements")


def check_view(shape: Sequence[int], strides: Sequence[int], offset: int, stored_elements: int) -> None:
    check_shape(shape)
    numbers = (*shape, *strides, offset)
    if len(shape) == len(strides) and all(type(number) is int and 0 <= number < 1 << 63 for number in numbers):
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if 0 in shape or last < stored_elements:
            return
    raise RefusedError(
        f"the shape {shape!r} with strides {strides!r:.200} and offset {offset!r} "
        f"does not lie within {stored_elements} elements"
    )


def check_fused_update(tensors: Sequence[torch.Tensor]) -> None:
    """A fused optimizer walks the memory of a weight, its gradient and its state, and takes them to be alike."""
    for tensor in tensors:
        if tensor.shape != tensors[0].shape or _stored_elements(tensor) - tensor.storage_offset() < tensor.numel():
            raise RefusedError("a fused optimizer's weight, gradient and state differ in size")


def check_arguments(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Check what torch's kernels would take on trust."""
    name = operator._schema.name.removeprefix("aten::")
    given = dict(zip((argument.name for argument in operator._schema.arguments), args, strict=False)) | kwargs
    for key in ("size", "output_size", "input_sizes"):
        if isinstance(given.get(key), list):
            check_shape(given[key])
    if name.startswith(("as_strided", "_reshape_alias")):
        offset = given.get("storage_offset")
        offset = given["self"].storage_offset() if offset is None else offset
        check_view(given["size"], given["stride"], offset, _stored_elements(given["self"]))
    elif name == "new_empty_strided":
        check_view(given["size"], given["stride"], 0, MOST_ELEMENTS)
    elif name.startswith(_FUSED_UPDATES):
        lists = [value for key, value in given.items() if isinstance(value, list) and value and key != "state_steps"]
        if len(set(map(len, lists))) > 1:
            raise RefusedError("a fused optimizer's lists differ in length")
        for tensors in zip(*lists, strict=True):
            check_fused_update(tensors)
    elif "max_pool" in name and "indices" in given and name.endswith("_backward"):
        indices, dimensions = given["indices"], 3 if "3d" in name else 2
        if indices.numel() and not 0 <= indices.min() <= indices.max() < math.prod(given["self"].shape[-dimensions:]):
            raise RefusedError(f"{name} has indices outside its input")
    elif "batch_norm" in name and "input" in given and given["input"].ndim > 1:
        for key in ("weight", "bias", "running_mean", "running_var", "save_mean", "save_invstd"):
            if given.get(key) is not None and given[key].numel() not in (0, given["input"].shape[1]):
                raise RefusedError(f"the {key} of {name} does not have one value for each channel")


def check_results(result: Any) -> None:
    """This comes before anything reads them, as a view can be far larger than its memory."""
    for tensor in tensors_of(result):
        if tensor.layout == torch.strided and not tensor.is_meta and not tensor._is_zerotensor():
            check_view(tensor.shape, tensor.stride(), int(tensor.storage_offset()), _stored_elements(tensor))


def tensors_of(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_of(item)


def _stored_elements(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().nbytes() // tensor.element_size())

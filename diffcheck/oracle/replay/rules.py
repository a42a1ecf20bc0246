"""How each kind of step may err. One table serves ATen, jaxpr and numpy, in all their spellings."""

import enum
from typing import NamedTuple

from ..bound.elementwise import (
    DIVISION_UNITS,
    ERF_UNITS,
    EXP_UNITS,
    FUNCTION_UNITS,
    SINE_UNITS,
    ZERO_POINT_UNITS,
)
from ..choices import Selecting
from ..points import Point


class Way(enum.Enum):
    EXACT = enum.auto()  # moves or selects
    CAST = enum.auto()
    ADD = enum.auto()  # may cancel, so it errs by its operands' size
    SCALE = enum.auto()  # errs by its result's size
    FUNCTION = enum.auto()  # errs by both
    SUM = enum.auto()  # linear in each float operand, with weights of 1
    MEAN = enum.auto()  # with other weights, so that its terms cannot be counted by running it
    MATRIX = enum.auto()  # a sum of products
    PRODUCT = enum.auto()  # of many factors
    JUMP = enum.auto()  # a step function
    CHOICE = enum.auto()  # selected values, and the positions that they came from
    OPAQUE = enum.auto()  # may hide sums, and mix its elements in any way
    SOLVE = enum.auto()  # the same, and may be ill-conditioned


class Rule(NamedTuple):
    way: Way
    # In roundings of the type that functions are evaluated in:
    relative: float = 0.0
    absolute: float = 0.0
    per_log: float = 0.0  # relative, for each unit of the result's logarithm
    normwise: float = 0.0  # of the result's largest element


EXACT, CAST, ADD, SUM, MEAN = (Rule(w) for w in (Way.EXACT, Way.CAST, Way.ADD, Way.SUM, Way.MEAN))
MATRIX, JUMP = Rule(Way.MATRIX), Rule(Way.JUMP)
# At a jump, the units are those by which the operand may be off beyond its own error.
ROUND = Rule(Way.JUMP, absolute=ZERO_POINT_UNITS)
TO_CODE = Rule(Way.JUMP, relative=2)  # a cast to a low-bit float
MULTIPLY = Rule(Way.SCALE, 1)
DIVIDE = Rule(Way.SCALE, DIVISION_UNITS)
EXP = Rule(Way.FUNCTION, EXP_UNITS)
TANH = Rule(Way.FUNCTION, FUNCTION_UNITS, FUNCTION_UNITS / 2)
UNKNOWN = Rule(Way.FUNCTION, FUNCTION_UNITS)  # of an elementwise function
OPAQUE = Rule(Way.OPAQUE, FUNCTION_UNITS, normwise=32)
FACTORISATION = Rule(Way.SOLVE, FUNCTION_UNITS)
SELECT = Rule(Way.EXACT)  # element by element, under a mask
FLOOR = Rule(Way.JUMP)  # gives whole numbers, as ROUND does

_NAMES: list[tuple[Rule, str]] = [
    (
        EXACT,
        """abs absolute fabs neg negative positive conj conjugate real imag complex copysign
        maximum minimum fmax fmin amax amin aminmax clamp clamp_min clamp_max clip relu hardtanh
        masked_scatter masked_select nan_to_num nonzero stop_gradient
        eq ne equal not_equal isnan isinf isfinite is_finite isposinf isneginf signbit any all
        logical_and logical_or logical_not logical_xor and or not xor reduce_and reduce_or
        bitwise_and bitwise_or bitwise_not bitwise_xor invert reduce_max reduce_min
        reduce_window_max reduce_window_min select_and_gather_add
        clone copy contiguous detach alias lift_fresh lift_fresh_copy view reshape unsafe_view
        expand broadcast_in_dim transpose permute t squeeze unsqueeze slice select narrow split
        split_with_sizes unsafe_split unbind unstack cat concatenate stack flip rev roll repeat tile
        tril triu diag_embed diagonal unfold as_strided im2col pixel_shuffle pixel_unshuffle
        view_as_real view_as_complex pad constant_pad_nd reflection_pad1d reflection_pad2d
        reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
        upsample_nearest1d upsample_nearest2d upsample_nearest3d
        index unsafe_index index_select gather take embedding dynamic_slice dynamic_update_slice
        scatter index_put index_copy index_fill select_scatter slice_scatter diagonal_scatter
        slice_backward select_backward diagonal_backward scatter-max scatter-min
        zeros zeros_like new_zeros ones ones_like new_ones empty empty_like new_empty empty_strided
        new_empty_strided full full_like new_full scalar_tensor fill zero eye iota resize
        lshift rshift bitwise_left_shift bitwise_right_shift left_shift right_shift int_mm
        optimization_barrier name device_put sharding_constraint lu_pivots_to_permutation
        unique unique2 unique_dim unique_consecutive repeat_interleave""",
    ),
    (CAST, "to_copy convert_element_type reduce_precision arange linspace"),
    (SELECT, "where select_n masked_fill"),
    (ROUND, "round rint"),
    (FLOOR, "floor ceil trunc floor_divide"),
    (ADD, "add sub rsub subtract add_any"),
    (MULTIPLY, "mul multiply"),
    (DIVIDE, "div divide true_divide reciprocal sqrt rsqrt square integer_pow hypot"),
    (EXP, "exp exp2"),
    (TANH, "tanh sigmoid logistic expit"),
    (
        Rule(Way.FUNCTION, FUNCTION_UNITS, FUNCTION_UNITS),
        """log log2 log10 log1p expm1 sinh asin acos atan atan2 asinh acosh atanh arcsin arccos
        arctan arctan2 arcsinh arccosh arctanh logaddexp logaddexp2 lgamma digamma""",
    ),
    (Rule(Way.FUNCTION, FUNCTION_UNITS, ERF_UNITS / 2), "erf erfc ndtr"),
    (Rule(Way.FUNCTION, 2), "one_minus_square"),
    (Rule(Way.FUNCTION, 2, SINE_UNITS), "sin cos polar"),
    (Rule(Way.FUNCTION, FUNCTION_UNITS, 0, 4), "pow power float_power cbrt cosh tan"),
    (
        SUM,
        """sum nansum reduce_sum cumsum trace reduce_window_sum index_add scatter_add scatter-add
        scatter-sub
        embedding_dense_backward select_and_scatter_add col2im unfold_backward bincount
        max_pool2d_with_indices_backward max_pool3d_with_indices_backward
        adaptive_max_pool2d_backward adaptive_max_pool3d_backward
        reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
        replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
        upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward""",
    ),
    (
        MEAN,
        """mean avg_pool2d avg_pool3d avg_pool2d_backward avg_pool3d_backward adaptive_avg_pool2d
        adaptive_avg_pool3d adaptive_avg_pool2d_backward adaptive_avg_pool3d_backward
        embedding_bag embedding_bag_forward_only embedding_bag_backward
        embedding_bag_dense_backward""",
    ),
    (
        MATRIX,
        """mm bmm addmm baddbmm addbmm mv addmv dot vdot matmul vecdot matvec vecmat dot_general
        convolution convolution_backward conv_general_dilated
        einsum tensordot inner convolve correlate grouped_mm ragged_dot ragged_dot_general
        embedding_bag_per_sample_weights_backward""",
    ),
    (
        OPAQUE,
        """fft fft_r2c fft_c2r fft_c2c grid_sampler_2d grid_sampler_3d grid_sampler_2d_backward
        grid_sampler_3d_backward cudnn_grid_sampler cudnn_grid_sampler_backward""",
    ),
    # Its sums are of logarithms, and its table of them is partly unwritten.
    (Rule(Way.OPAQUE, FUNCTION_UNITS, 2), "ctc_loss"),
    (Rule(Way.OPAQUE, FUNCTION_UNITS, normwise=8), "ctc_loss_backward"),
    (
        Rule(Way.SOLVE, FUNCTION_UNITS, normwise=8),
        """triangular_solve linalg_solve_triangular cholesky_solve cholesky_inverse linalg_lu_solve
        tridiagonal_solve""",
    ),
    (
        FACTORISATION,
        """lu linalg_lu linalg_lu_factor_ex linalg_solve_ex linalg_inv_ex cholesky
        linalg_cholesky_ex linalg_det linalg_slogdet""",
    ),
    (Rule(Way.PRODUCT), "prod cumprod reduce_prod"),
    (Rule(Way.MEAN, FUNCTION_UNITS, FUNCTION_UNITS), "logcumsumexp cumlogsumexp"),
    (
        JUMP,
        """gt ge lt le greater greater_equal less less_equal sign sgn
        remainder rem fmod heaviside argmax argmin argsort searchsorted bucketize
        bitcast_convert_type frexp""",
    ),
    (
        Rule(Way.CHOICE),
        """max min sort topk top_k kthvalue median cummax cummin max_pool2d_with_indices
        max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d""",
    ),
]

RULES = {name: rule for rule, names in _NAMES for name in names.split()}


def power_rule(exponent: object) -> Rule:
    """Small powers are products and roots. Others go through a logarithm."""
    return DIVIDE if exponent in (0, 1, 2, 3, 4, -1, -2, 0.5, -0.5) else RULES["pow"]


class Step(NamedTuple):
    """What the noise model needs to know of one operation."""

    rule: Rule
    dtype: str | None  # of its float results
    terms: int = 0  # in each sum or product; 0 where they have to be counted
    inside: bool = False  # part of a composite or of a backward pass, as kernels rewrite freely
    tf32: bool = False  # the reference itself would use TF32 here
    selecting: Selecting | None = None  # its last result is the indices that it chooses
    point: Point | None = None  # it is the reference's mark of a rounding

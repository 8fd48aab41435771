"""Name patterns of the ops that the analysis looks for, for `Tables.named`."""

ATEN = "aten::"
LIBRARY_OP = rf"(?!{ATEN})\w+::"
IN_PLACE = rf"{ATEN}\w+_(?:\.\w+)?$"
FOREACH = f"{ATEN}_foreach_"
CLONE = f"{ATEN}clone"
# `backward()` starts by calling this op to create the loss's gradient.
LOSS_GRADIENT = f"{ATEN}ones_like$"
CONVOLUTION_BACKWARD = rf"{ATEN}\w+_convolution_backward$"
# Traces from Kineto have no version of torch, but these ops were gone before 2.0.
ONLY_IN_TORCH_1 = rf"{ATEN}(?:(?:cudnn|mkldnn)_convolution_backward|thnn_conv2d_|_bmm$|_cat$|_s_where$)"
ONEDNN_CONVOLUTION = f"{ATEN}mkldnn_convolution$"
CONVOLUTION_2D, CONVOLUTION_3D = f"{ATEN}conv(?:_transpose)?2d$", f"{ATEN}conv(?:_transpose)?3d$"
RESAMPLING = rf"{ATEN}(?:max_pool[23]d_with_indices|avg_pool[23]d|upsample_(?:nearest|[a-z]+linear)[23]d)$"
INSTANCE_NORM, GROUP_NORM_BACKWARD = f"{ATEN}instance_norm$", f"{ATEN}native_group_norm_backward$"
BATCH_NORM, RECURRENT_CELL = f"{ATEN}batch_norm$", rf"{ATEN}(?:lstm|gru|rnn_tanh|rnn_relu)_cell$"
CUDNN_OP = rf"{ATEN}\w*cudnn"
ZEROS = rf"{ATEN}(?:new_)?zeros$"
EMBEDDING = f"{ATEN}embedding$"
SPARSE_GRADIENT = rf"{ATEN}(?:\w+_sparse_backward|_sparse_coo_tensor\w*)$"
LINEAR = f"{ATEN}linear$"
LINEAR_OR_CONVOLUTION = rf"{ATEN}(?:linear|conv[123]d)$"
# Any op that a linear layer may leave its arithmetic to, a quantized library's included.
PRODUCT = rf"{LIBRARY_OP}|{ATEN}\w*(?:mm|mv|dot|mul|linear)"
# Ops whose presence shows that a model ran, each with the index of its input that has the batch dimension.
BATCH_INPUT = {
    f"{ATEN}{op}": position
    for position, ops in enumerate(
        ["linear matmul mm bmm conv1d conv2d conv3d convolution lstm gru", "embedding addmm"]
    )
    for op in ops.split()
}
MODEL_OP = f"(?:{'|'.join(BATCH_INPUT)})$"
CPU_PRODUCT = rf"{ATEN}(?:addmm|mm|bmm|baddbmm|convolution)$"
BATCHED_PRODUCT = f"{ATEN}(?:bmm|baddbmm)$"
SOFTMAX = rf"(?:{ATEN}_?(?:safe_)?|(?:triton|cpp)_\w*?(?<!_log)_)softmax(?!_backward)"
MATH_ATTENTION = f"{ATEN}_scaled_dot_product_attention_math$"
DROPOUT = rf"{ATEN}(?:feature_|alpha_)?dropout_?$"
DROPOUT_MASK = rf"{ATEN}(?:bernoulli_|native_dropout|_fused_dropout)$"
FUSED_OPTIMIZER_OP = f"{ATEN}_fused_"

# torch's `key_averages()` leaves out these ops.
FILTERED_BY_TORCH = (
    rf"(?:profiler::_record_function_(?:enter|enter_new|exit)|{ATEN}(?:is_leaf|output_nr|_version))$"
)
_READ = "item|_local_scalar_dense|is_nonzero"
TRANSFER_OP = rf"{ATEN}(?:{_READ}|to|_to_copy|copy_)$"
# Calls that read a loss, wait for the GPU or belong to the profiler. They never count as the forward pass.
BOOKKEEPING = rf"{ATEN}(?:{_READ})$|profiler::|\w+(?:Synchronize|EventQuery)$"

# An op that the device lacks falls back to the CPU: `TO_CPU` copies its inputs, `COPY_BACK` its results.
TO_CPU = f"{ATEN}_to_cpu$"
COPY_BACK = rf"{ATEN}(?:to|_to_copy|_copy_from|_copy_from_and_resize)$"
FALLBACK_SIGNPOST = "CPU Fallback::"
# These ops run only on an accelerator, so they prove that one was used even if no kernel was recorded.
DEVICE_ONLY_OP = rf"{ATEN}(?:_?cudnn_(?!is_acceptable)|miopen_|_?mps_|\w+_(?:for_)?mps$|_to_cpu$)"
MPS_OP = rf"{ATEN}\w*(?<![a-z])mps(?![a-z])"

SUBSCRIPT, ASSIGNMENT = "[]", "[]="
_RUN_BY = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "%": "remainder",
    "@": "matmul",
    "&": "__and__ __iand__",
    "|": "__or__ __ior__",
    "^": "__xor__ __ixor__",
    "<": "eq ne lt le gt ge",
    "neg": "neg",
    "~": "bitwise_not",
    ".T": "numpy_T",
    ".mT": "mT",
    SUBSCRIPT: "select slice index unsqueeze alias expand",
    ASSIGNMENT: "index_put_ copy_ fill_",
}
OPERATOR_OF = {f"aten::{op}": symbol for symbol, ops in _RUN_BY.items() for op in ops.split()}
"""The Python operator behind each op, as in `a + b` for `aten::add`. `<` stands for all comparisons."""
SPLITTING_OR_JOINING = r"aten::(?:select|slice|unbind|split|chunk|unsqueeze|squeeze|stack|cat)$"
PLAIN_PRODUCT = r"aten::(?:mm|mv|dot)$"

"""The inputs and attributes of ONNX Runtime's operators, by the names in its schemas.

An attribute that is listed here is either honoured, or has no effect on the CPU kernel's answer.
"""

from variform.frontends.onnx.declaration import Declaration
from variform.frontends.onnx.table import MICROSOFT

_ATTENTION = "num_heads scale mask_filter_value unidirectional"
_NO_ROTARY_OR_SHARING = {"do_rotary": 0, "past_present_share_buffer": 0}
_QLINEAR_UNARY = "X X_scale X_zero_point? Y_scale Y_zero_point?"
_QLINEAR_BINARY = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?"

_MICROSOFT = {
    "Attention": Declaration(
        "input weights bias? mask_index? past? attention_bias? past_sequence_length!",
        f"{_ATTENTION} qkv_hidden_sizes rotary_embedding_dim",
        _NO_ROTARY_OR_SHARING,
    ),
    "BiasGelu": Declaration("A B"),
    "DequantizeLinear": Declaration("x x_scale x_zero_point?", "axis"),
    "DynamicQuantizeLSTM": Declaration(
        "X W R B? sequence_lens? initial_h? initial_c? P?"
        " W_scale W_zero_point R_scale R_zero_point",
        "hidden_size direction activations activation_alpha activation_beta clip input_forget",
    ),
    "DynamicQuantizeMatMul": Declaration("A B b_scale b_zero_point? bias?"),
    "EmbedLayerNormalization": Declaration(
        "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta"
        " mask? position_ids?",
        "epsilon mask_index_type",
    ),
    "FastGelu": Declaration("X bias?"),
    "FusedConv": Declaration(
        "X W B? Z?",
        "activation activation_params auto_pad dilations group kernel_shape pads strides",
    ),
    "FusedGemm": Declaration(
        "A B C?",
        "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
    ),
    "FusedMatMul": Declaration("A B", "alpha transA transB transBatchA transBatchB"),
    "GatherBlockQuantized": Declaration(
        "data indices scales zero_points?", "bits block_size gather_axis quantize_axis"
    ),
    "Gelu": Declaration("X"),
    "GroupQueryAttention": Declaration(
        "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache?"
        " sin_cache? position_ids? attention_bias? head_sink? k_scale! v_scale! q_norm_weight!"
        " k_norm_weight! query_seqlens?",
        "num_heads kv_num_heads scale softcap smooth_softmax causal local_window_size do_rotary"
        " rotary_interleaved qk_output qk_norm_epsilon q_norm_epsilon k_norm_epsilon",
        {
            "sliding_window_cache": 0,
            "k_quant_type": "NONE",
            "v_quant_type": "NONE",
            "kv_cache_bit_width": 0,
        },
    ),
    "MatMulIntegerToFloat": Declaration("A B a_scale b_scale a_zero_point? b_zero_point? bias?"),
    "MatMulNBits": Declaration(
        "A B scales zero_points? g_idx? bias?",
        "K N bits block_size accuracy_level",
        {"weight_prepacked": 0},
    ),
    "MultiHeadAttention": Declaration(
        "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value?"
        " past_sequence_length? cache_indirection!",
        _ATTENTION,
    ),
    "NhwcMaxPool": Declaration("x", "auto_pad ceil_mode dilations kernel_shape pads strides"),
    "QAttention": Declaration(
        "input weight bias input_scale weight_scale mask_index? input_zero_point?"
        " weight_zero_point? past?",
        _ATTENTION,
        _NO_ROTARY_OR_SHARING,
    ),
    "QEmbedLayerNormalization": Declaration(
        "input_ids segment_ids? word_embedding_quant position_embedding_quant segment_embedding?"
        " gamma_quant beta_quant mask? word_embedding_scale position_embedding_scale"
        " segment_embedding_scale? gamma_scale beta_scale word_embedding_zero_point"
        " position_embedding_zero_point segment_embedding_zero_point? gamma_zero_point"
        " beta_zero_point",
        "epsilon",
    ),
    "QGemm": Declaration(
        "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?",
        "alpha transA transB",
    ),
    "QLinearAdd": Declaration(_QLINEAR_BINARY),
    "QLinearAveragePool": Declaration(
        "X x_scale x_zero_point? y_scale y_zero_point?",
        "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
    ),
    "QLinearConcat": Declaration("Y_scale Y_zero_point inputs*", "axis"),
    "QLinearConv": Declaration(
        "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?",
        "auto_pad channels_last dilations group kernel_shape pads strides",
    ),
    "QLinearGlobalAveragePool": Declaration(
        "X x_scale x_zero_point y_scale y_zero_point", "channels_last"
    ),
    "QLinearLeakyRelu": Declaration(_QLINEAR_UNARY, "alpha"),
    "QLinearMul": Declaration(_QLINEAR_BINARY),
    "QLinearSigmoid": Declaration(_QLINEAR_UNARY),
    "QLinearSoftmax": Declaration("X X_scale x_zero_point? y_scale y_zero_point", "axis opset"),
    "QLinearWhere": Declaration(
        "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point"
    ),
    "QuantizeLinear": Declaration("x y_scale y_zero_point?", "axis"),
    "QuickGelu": Declaration("X", "alpha"),
    "RotaryEmbedding": Declaration(
        "input position_ids cos_cache sin_cache",
        "interleaved num_heads rotary_embedding_dim is_packed_batching scale",
    ),
    "SkipLayerNormalization": Declaration("input skip gamma beta? bias?", "epsilon"),
    "SkipSimplifiedLayerNormalization": Declaration("input skip gamma bias?", "epsilon"),
}

# ONNX Runtime has these in ONNX's own domain, at the opsets where ONNX doesn't.
_STANDARD = {
    "LayerNormalization": Declaration("X Scale B?", "axis epsilon stash_type"),
    "MeanVarianceNormalization": Declaration("input", "across_channels normalize_variance"),
    "SimplifiedLayerNormalization": Declaration("X scale", "axis epsilon stash_type"),
    "ThresholdedRelu": Declaration("X", "alpha"),
}

DECLARATIONS = {
    **{(MICROSOFT, op_type): each for op_type, each in _MICROSOFT.items()},
    **{("", op_type): each for op_type, each in _STANDARD.items()},
}

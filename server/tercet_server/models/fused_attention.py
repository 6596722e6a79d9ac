"""Makes the attention of a ModernBERT model, such as the default one, export as ONNX Runtime's fused operators.

The runtime's optimiser fuses BERT's attention by itself, but not this kind. Traced as it is, each layer has fifty small
operators, and on a short query those take longer than all the matrix products.
"""

import functools
from typing import Any

import torch
from transformers.models.modernbert.modeling_modernbert import ModernBertAttention


def fuse_attention(model: Any) -> None:
    """After this the model can only be exported, since the fused operators compute nothing in torch."""
    for module in model.modules():
        if isinstance(module, ModernBertAttention):
            module.forward = functools.partial(_attend, module)


def _attend(module: Any, hidden_states: Any, position_embeddings: Any, attention_mask: Any, **_: Any) -> Any:
    width, heads = module.config.hidden_size, module.config.num_attention_heads
    query, key, value = module.Wqkv(hidden_states).split(width, dim=-1)
    cos, sin = (table[0, :, : module.head_dim // 2] for table in position_embeddings)  # Their two halves are the same.
    # Every text runs alone, so there is no padding to mask.
    window = [attention_mask] if module.sliding_window else []
    return module.Wo(_RotaryAttention.apply(heads, query, key, value, cos, sin, *window)), None


class _RotaryAttention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, heads: int, query: Any, *others: Any) -> Any:
        """Tracing needs only the result's shape."""
        return query.clone()

    @staticmethod
    def symbolic(graph: Any, heads: int, query: Any, key: Any, value: Any, cos: Any, sin: Any, *window: Any) -> Any:
        first_position = graph.op("Constant", value_t=torch.zeros(1, dtype=torch.int64))
        rotated = [graph.op("com.microsoft::RotaryEmbedding", one, first_position, cos, sin) for one in (query, key)]
        absent = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())
        masks = [absent, absent, *window] if window else []  # The window is the operator's sixth input.
        attended = graph.op("com.microsoft::MultiHeadAttention", *rotated, value, *masks, num_heads_i=heads)
        return attended.setType(query.type())

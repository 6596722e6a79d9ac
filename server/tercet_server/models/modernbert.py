"""Makes a ModernBERT model, such as the default one, export as a quicker graph that gives the same vectors.

ONNX Runtime's optimiser fuses BERT's attention by itself, but not this kind. Traced as it is, each layer has seventy
small operators, and on a short query those can take as long as all the matrix products.
"""

import functools
from typing import Any

import torch
from transformers.models.modernbert.modeling_modernbert import ModernBertModel


def simplify(transformer: Any, pools_first_token: bool) -> None:
    """After this the model can only be exported, since the fused operators compute nothing in torch."""
    if not isinstance(transformer, ModernBertModel):
        return
    for layer in transformer.layers:
        layer.attn.forward = functools.partial(_attend, layer.attn)
        layer.mlp.forward = functools.partial(_feed_forward, layer.mlp)
    if pools_first_token:  # Nothing reads what the last layer makes of the other tokens.
        transformer.layers[-1].mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])


def _feed_forward(module: Any, hidden_states: Any) -> Any:
    """A split at a known size is one operator, where `chunk` is eight."""
    values, gates = module.Wi(hidden_states).split(module.Wo.in_features, dim=-1)
    return module.Wo(module.act(values) * gates)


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

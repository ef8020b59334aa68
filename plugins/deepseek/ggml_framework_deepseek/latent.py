"""The sizes of latent attention, and its layouts in files."""

import attrs

from framework import plugin


@attrs.frozen
class Latent:
    n_head: int
    size: int  # of what the cache holds, without the rope's channels
    n_plain: int  # a query head's first channels, which do not turn
    n_rope: int
    value_size: int
    query_rank: int  # 0 where queries come from a single matrix

    @classmethod
    def of(cls, stated: plugin.Metadata) -> "Latent":
        key_size = stated.integer("attention.key_length_mla", least=2)
        n_rope = stated.integer("rope.dimension_count", most=key_size - 1)
        return cls(
            n_head=stated.integer("attention.head_count"),
            size=stated.integer("attention.kv_lora_rank"),
            n_plain=key_size - n_rope,
            n_rope=n_rope,
            value_size=stated.integer("attention.value_length_mla"),
            query_rank=stated.integer("attention.q_lora_rank", 0, least=0),
        )

    def layers(self, width: int) -> dict[str, plugin.Shape]:
        n_queries, rank = self.n_head * (self.n_plain + self.n_rope), self.query_rank
        queries: dict[str, plugin.Shape] = {"attn_q": (width, n_queries)}
        if rank:
            queries = {"attn_q_a": (width, rank), "attn_q_a_norm": (rank,), "attn_q_b": (rank, n_queries)}
        return queries | {
            "attn_kv_a_mqa": (width, self.size + self.n_rope),
            "attn_kv_a_norm": (self.size,),
            "attn_k_b": (self.n_plain, self.size, self.n_head),
            "attn_v_b": (self.size, self.value_size, self.n_head),
            "attn_output": (self.n_head * self.value_size, width),
        }


def _keys_and_values(stated: plugin.Metadata, n_rows: int) -> dict[str, plugin.Order]:
    latent = Latent.of(stated)
    sizes = {"attn_k_b": latent.n_plain, "attn_v_b": latent.value_size}
    return plugin.split_by_sizes(n_rows, sizes, groups=latent.n_head)


def _by_heads(matrix: plugin.Tensor, stated: plugin.Metadata) -> plugin.Tensor:
    n_head = stated.integer("attention.head_count")
    return matrix.reshaped((matrix.width, matrix.n_rows // n_head, n_head))


def _for_queries(matrix: plugin.Tensor, stated: plugin.Metadata) -> plugin.Tensor:
    # Blocks run along rows, and new ones along the columns would be rounded a second time.
    values = matrix.converted(plugin.TensorType.F16) if matrix.type.block_values > 1 else matrix
    return _by_heads(values, stated).transposed()


# From the one matrix that makes all heads' keys and values, to two for each head.
ABSORBING = plugin.Naming(
    splits={"attn_kv_b": _keys_and_values}, rearrangements={"attn_k_b": _for_queries, "attn_v_b": _by_heads}
)


def compressed(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    """Files from before April 2025 describe a cache of whole heads, and have `attn_kv_b` to fill it."""
    stated = checkpoint.settings
    if "attention.key_length_mla" not in stated:
        size = stated.integer("attention.kv_lora_rank")
        checkpoint = checkpoint.stating(
            {
                "attention.key_length_mla": stated.integer("attention.key_length"),
                "attention.value_length_mla": stated.integer("attention.value_length"),
                "attention.key_length": size + stated.integer("rope.dimension_count"),
                "attention.value_length": size,
                "attention.head_count_kv": 1,
            }
        )
    # Some files have both forms, and in those the shapes of the newer one vary.
    whole = {name: each for name, each in checkpoint.tensors.items() if ".attn_kv_b." in name}
    others = {name: each for name, each in checkpoint.tensors.items() if name not in whole}
    return attrs.evolve(checkpoint, tensors=others | ABSORBING.apply(whole, checkpoint.settings))

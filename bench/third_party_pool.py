"""Ten further families, of which four are drawn once the method is settled.

None may be used to develop the method: that is what makes the four a fair test.
"""

import numpy as np
from third_party_loops import (
    CHARACTERS,
    LENGTH,
    train_decoder,
    train_encoder_decoder,
    train_timm,
)
from third_party_programs import HEAD_SIZE, LAYERS, four_stages, grouped_queries, sizes
from torch_programs import Program

IMAGES = {"in_chans": 1, "num_classes": 10}


def phi(d):
    from transformers import PhiConfig, PhiForCausalLM

    return PhiForCausalLM(PhiConfig(**sizes(d, 4), **CHARACTERS))


def olmo(d):
    from transformers import Olmo2Config, Olmo2ForCausalLM

    return Olmo2ForCausalLM(Olmo2Config(**sizes(d, 2.75), **CHARACTERS))


def starcoder(d):
    from transformers import Starcoder2Config, Starcoder2ForCausalLM

    return Starcoder2ForCausalLM(
        Starcoder2Config(**sizes(d, 4), **grouped_queries(d), **CHARACTERS)
    )


def opt(d):
    from transformers import OPTConfig, OPTForCausalLM

    config = OPTConfig(
        hidden_size=d,
        ffn_dim=4 * d,
        num_hidden_layers=LAYERS,
        num_attention_heads=d // HEAD_SIZE,
        max_position_embeddings=LENGTH,
        **CHARACTERS,
    )
    return OPTForCausalLM(config)


def bloom(d):
    from transformers import BloomConfig, BloomForCausalLM

    return BloomForCausalLM(
        BloomConfig(hidden_size=d, n_layer=LAYERS, n_head=d // HEAD_SIZE, **CHARACTERS)
    )


def falcon(d):
    """All the heads share one key and one value."""
    from transformers import FalconConfig, FalconForCausalLM

    config = FalconConfig(
        hidden_size=d, num_hidden_layers=LAYERS, num_attention_heads=d // HEAD_SIZE, **CHARACTERS
    )
    return FalconForCausalLM(config)


def bart(d):
    from transformers import BartConfig, BartForConditionalGeneration

    config = BartConfig(
        d_model=d,
        encoder_layers=LAYERS,
        decoder_layers=LAYERS,
        encoder_attention_heads=d // HEAD_SIZE,
        decoder_attention_heads=d // HEAD_SIZE,
        encoder_ffn_dim=4 * d,
        decoder_ffn_dim=4 * d,
        max_position_embeddings=LENGTH,
        decoder_start_token_id=CHARACTERS["eos_token_id"],
        **CHARACTERS,
    )
    return BartForConditionalGeneration(config)


def mixer(d):
    from timm.models import MlpMixer

    return MlpMixer(img_size=32, patch_size=8, num_blocks=LAYERS, embed_dim=d, **IMAGES)


def swin(d):
    """Two stages, of which the second has the width."""
    from timm.models import SwinTransformer

    shape = {"embed_dim": d // 2, "depths": (2, 2), "num_heads": (d // 64, d // 32)}
    return SwinTransformer(img_size=32, patch_size=8, window_size=2, **shape, **IMAGES)


def poolformer(d):
    from timm.models import MetaFormer

    return MetaFormer(depths=(1, 1, 3, 1), dims=four_stages(d), **IMAGES)


POOL = {
    "phi": Program(phi, 1024, train_decoder),
    "olmo": Program(olmo, 1024, train_decoder),
    "starcoder": Program(starcoder, 1024, train_decoder),
    "opt": Program(opt, 768, train_decoder),
    "bloom": Program(bloom, 1024, train_decoder),
    "falcon": Program(falcon, 1024, train_decoder),
    "bart": Program(bart, 768, train_encoder_decoder),
    "mixer": Program(mixer, 768, train_timm),
    "swin": Program(swin, 768, train_timm),
    "poolformer": Program(poolformer, 1024, train_timm),
}


def drawn(seed):
    names = np.random.RandomState(seed).choice(list(POOL), 4, replace=False).tolist()
    return {name: POOL[name] for name in names}

"""Twelve models of transformers, timm and diffusers, unchanged, and built from their own configs.

They are shallow, so that a real run takes about a minute. Whatever is not set here is the library's
default for the family.
"""

from third_party_loops import (
    CHARACTERS,
    LENGTH,
    MODULES,
    WORDS,
    train_decoder,
    train_denoiser,
    train_timm,
    train_under_trainer,
    train_with_adafactor,
    train_with_sgd,
)
from torch_programs import Program

LAYERS, HEAD_SIZE = 2, 64


def sizes(d, expansion):
    """The sizes, under the names that most of Hugging Face's configs have for them."""
    return {
        "hidden_size": d,
        "intermediate_size": int(expansion * d),
        "num_hidden_layers": LAYERS,
        "num_attention_heads": d // HEAD_SIZE,
    }


def grouped_queries(d):
    """Two heads share their keys and values."""
    return {"head_dim": HEAD_SIZE, "num_key_value_heads": d // (2 * HEAD_SIZE)}


def llama(d):
    from transformers import LlamaConfig, LlamaForCausalLM

    return LlamaForCausalLM(LlamaConfig(**sizes(d, 2.75), **CHARACTERS))


def qwen(d):
    from transformers import Qwen3Config, Qwen3ForCausalLM

    return Qwen3ForCausalLM(
        Qwen3Config(**sizes(d, 3), **grouped_queries(d), **CHARACTERS, tie_word_embeddings=True)
    )


def gemma(d):
    """Eight heads at every width, as the smallest Gemma 2 has, so that the heads grow."""
    from transformers import Gemma2Config, Gemma2ForCausalLM

    heads = {"num_attention_heads": 8, "head_dim": d // 8, "query_pre_attn_scalar": d // 8}
    config = Gemma2Config(**sizes(d, 4) | heads, **CHARACTERS, attn_implementation="eager")
    return Gemma2ForCausalLM(config)


def mixtral(d):
    """Two of eight experts for each token, with the loss that balances their load."""
    from transformers import MixtralConfig, MixtralForCausalLM

    return MixtralForCausalLM(
        MixtralConfig(**sizes(d, 2), **grouped_queries(d), **CHARACTERS, output_router_logits=True)
    )


def gpt2(d):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        n_embd=d, n_layer=LAYERS, n_head=d // HEAD_SIZE, n_positions=LENGTH, **CHARACTERS
    )
    return GPT2LMHeadModel(config)


def gpt_neox(d):
    from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

    return GPTNeoXForCausalLM(GPTNeoXConfig(**sizes(d, 4), **CHARACTERS))


def t5(d):
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(
        d_model=d,
        d_ff=4 * d,
        num_layers=LAYERS,
        num_heads=d // HEAD_SIZE,
        decoder_start_token_id=CHARACTERS["pad_token_id"],
        **CHARACTERS,
    )
    return T5ForConditionalGeneration(config)


def bert(d):
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(**sizes(d, 4), vocab_size=WORDS, num_labels=len(MODULES))
    return BertForSequenceClassification(config)


def vision_transformer(d):
    from timm.models import VisionTransformer

    shape = {"embed_dim": d, "depth": LAYERS, "num_heads": d // HEAD_SIZE}
    return VisionTransformer(img_size=32, patch_size=8, in_chans=1, num_classes=10, **shape)


def four_stages(d):
    """The channels double from stage to stage, and the width is that of the last."""
    return [d // 8, d // 4, d // 2, d]


def convnext(d):
    from timm.models import ConvNeXt

    return ConvNeXt(
        in_chans=1, num_classes=10, depths=(1, 1, 3, 1), dims=four_stages(d), drop_path_rate=0.1
    )


def resnet(d):
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(
        num_channels=1,
        num_labels=10,
        embedding_size=d // 8,
        hidden_sizes=four_stages(d),
        depths=[1, 1, 1, 1],
        layer_type="basic",
    )
    return ResNetForImageClassification(config)


def unet(d):
    from diffusers import UNet2DModel

    return UNet2DModel(
        sample_size=8,
        in_channels=1,
        out_channels=1,
        layers_per_block=1,
        block_out_channels=(d // 2, d),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )


PROGRAMS = {
    "llama": Program(llama, 1024, train_decoder),
    "qwen": Program(qwen, 1024, train_decoder),
    "gemma": Program(gemma, 768, train_decoder),
    "mixtral": Program(mixtral, 768, train_decoder),
    "gpt2": Program(gpt2, 768, train_decoder),
    "gpt-neox": Program(gpt_neox, 1024, train_decoder),
    "t5": Program(t5, 768, train_with_adafactor),
    "bert": Program(bert, 768, train_under_trainer),
    "vit": Program(vision_transformer, 768, train_timm),
    "convnext": Program(convnext, 1024, train_timm),
    "resnet": Program(resnet, 1024, train_with_sgd),
    "unet": Program(unet, 384, train_denoiser),
}

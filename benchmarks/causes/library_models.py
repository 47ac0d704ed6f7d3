"""Ten models of transformers, with random weights and few layers. Each function gives the model and a batch."""

import torch
from mistakes import DEVICE
from models import batch_of
from transformers import (
    ConvNextForImageClassification,
    DistilBertForMaskedLM,
    GPT2LMHeadModel,
    MixtralForCausalLM,
    MobileNetV2ForImageClassification,
    Qwen2ForCausalLM,
    RegNetForImageClassification,
    SegformerForSemanticSegmentation,
    SwinForImageClassification,
    T5ForConditionalGeneration,
)

WORDS, CLASSES = 4096, 20
_DECODER = {"hidden_size": 1024, "num_attention_heads": 16, "num_key_value_heads": 4, "intermediate_size": 2048}


def _built(kind, **sizes):
    with torch.device(DEVICE):
        return kind(kind.config_class(**sizes)).train()


def _on_images(kind, batch, side, per_pixel=False, **sizes):
    batch = batch_of(batch)
    images = torch.randn(batch, 3, side, side, device=DEVICE).to(memory_format=torch.channels_last)
    labels = torch.randint(CLASSES, (batch, side, side) if per_pixel else (batch,), device=DEVICE)
    net = _built(kind, num_labels=CLASSES, **sizes).to(memory_format=torch.channels_last)
    return net, {"pixel_values": images, "labels": labels}


def _on_tokens(kind, batch, length, **sizes):
    ids = torch.randint(1, WORDS, (batch_of(batch), length), device=DEVICE)
    return _built(kind, vocab_size=WORDS, use_cache=False, **sizes), {"input_ids": ids, "labels": ids}


def convnext(batch=96):
    return _on_images(ConvNextForImageClassification, batch, 224, depths=[1, 1, 2, 1])


def regnet(batch=48, stages=3):
    sizes = {"hidden_sizes": [128, 256, 512][:stages], "depths": [1] * stages}
    return _on_images(RegNetForImageClassification, batch, 160, **sizes)


def mobilenet(batch=96):
    return _on_images(MobileNetV2ForImageClassification, batch, 192, tf_padding=False)


def swin(batch=64):
    return _on_images(SwinForImageClassification, batch, 224, depths=[2, 1, 1, 1], drop_path_rate=0.0)


def segformer(batch=32):
    return _on_images(SegformerForSemanticSegmentation, batch, 256, per_pixel=True, depths=[1, 1, 1, 1])


def distilbert(batch=64, layers=4):
    return _on_tokens(DistilBertForMaskedLM, batch, 256, n_layers=layers)


def gpt2(batch=16, layers=4):
    return _on_tokens(GPT2LMHeadModel, batch, 512, n_layer=layers, n_positions=4096, bos_token_id=0, eos_token_id=0)


def t5(batch=96):
    return _on_tokens(T5ForConditionalGeneration, batch, 128, num_layers=2, decoder_start_token_id=0)


def qwen2(batch=16):
    return _on_tokens(Qwen2ForCausalLM, batch, 1024, num_hidden_layers=3, **_DECODER)


def mixtral(experts, batch=16):
    sizes = _DECODER | {"intermediate_size": 512, "num_local_experts": 32, "experts_implementation": experts}
    net, given = _on_tokens(MixtralForCausalLM, batch, 512, num_hidden_layers=2, **sizes)
    return net.bfloat16(), given

"""Eight small architectures of other kinds, which no rewrite was written for."""

import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

from .parts import TEXT, Outputs, image, sentence, stem


class ShuffleUnit(nn.Module):
    def __init__(self, width):
        super().__init__()
        half = width // 2
        self.branch = nn.Sequential(
            *(nn.Conv2d(half, half, 1), nn.Hardswish(), nn.Conv2d(half, half, 3, padding=1, groups=half)),
            *(nn.BatchNorm2d(half), nn.Conv2d(half, half, 1), nn.ReLU()),
        )

    def forward(self, x):
        kept, changed = x.chunk(2, 1)
        both = torch.cat([kept, self.branch(changed)], 1)
        return both.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)


class ShuffleEmbedder(nn.Module):
    """ShuffleNet's units, with the generalized mean and the unit length of a network for image retrieval."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(stem(3, 16), nn.MaxPool2d(3, 2, ceil_mode=True), ShuffleUnit(16), ShuffleUnit(16))
        self.out = nn.Linear(16, 12)

    def forward(self, x):
        return F.normalize(self.out(self.body(x).clamp(min=1e-6).pow(3).mean((2, 3)).pow(1 / 3)))


class SpatialTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.locate = nn.Sequential(stem(3, 8, 8), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 6))
        self.classify = nn.Sequential(nn.Conv2d(3, 8, 5), nn.MaxPool2d(2), nn.ELU(), nn.Flatten(), nn.Linear(288, 10))

    def forward(self, x):
        grid = F.affine_grid(self.locate(x).view(1, 2, 3) + torch.eye(2, 3), [1, 3, 16, 16], align_corners=False)
        return self.classify(F.grid_sample(x, grid, align_corners=False))


class PointNetwork(nn.Module):
    """Edge convolution on each point's four nearest neighbours."""

    def __init__(self):
        super().__init__()
        self.edge, self.out = nn.Linear(6, 16), nn.Linear(32, 10)

    def forward(self, points):
        distances = (points[:, :, None] - points[:, None]).square().sum(-1)
        near = points[0][distances.topk(4, largest=False).indices]
        centres = points[:, :, None].expand_as(near)
        features = F.leaky_relu(self.edge(torch.cat([near - centres, centres], -1)), 0.2).amax(2)
        return self.out(torch.cat([features.amax(1), features.std(1)], -1))


def llama():
    config = hf.LlamaConfig(**TEXT, num_key_value_heads=2, use_cache=False)
    return Outputs(hf.LlamaForCausalLM(config), "input_ids attention_mask", "logits")


def t5_encoder():
    sizes = {"vocab_size": 120, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    config = hf.T5Config(**sizes, attn_implementation="eager")  # torch cannot export its fused attention
    return Outputs(hf.T5EncoderModel(config), "input_ids attention_mask")


def whisper_encoder():
    sizes = {"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 4, "encoder_ffn_dim": 64}
    config = hf.WhisperConfig(**sizes, num_mel_bins=20, max_source_positions=24)
    return Outputs(hf.models.whisper.modeling_whisper.WhisperEncoder(config), "input_features")


def mobilevit():
    config = hf.MobileViTConfig(image_size=64, hidden_sizes=[16, 16, 16], neck_hidden_sizes=[8, 8, 8, 16, 16, 16, 32])
    return Outputs(hf.MobileViTModel(config), "pixel_values")


def conformer():
    """wav2vec2's front end on the raw wave, and then relative positions."""
    front = {"conv_dim": [16, 16], "conv_stride": [5, 4], "conv_kernel": [10, 4], "num_conv_pos_embeddings": 8}
    body = {"conv_depthwise_kernel_size": 7, "max_source_positions": 32, "attn_implementation": "eager"}
    config = hf.Wav2Vec2ConformerConfig(**TEXT, **front, **body)
    return Outputs(hf.Wav2Vec2ConformerModel(config), "input_values")


MODELS = {  # name: (the network, its inputs)
    "llama": (llama, sentence),
    "t5-encoder": (t5_encoder, sentence),
    "whisper-encoder": (whisper_encoder, lambda: (torch.randn(1, 20, 48),)),
    "mobilevit": (mobilevit, image()),
    "conformer": (conformer, lambda: (torch.randn(1, 400),)),
    "shufflenet": (ShuffleEmbedder, image(32)),
    "spatial-transformer": (SpatialTransformer, image(32)),
    "point-network": (PointNetwork, lambda: (torch.randn(1, 24, 3),)),
}

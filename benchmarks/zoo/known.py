"""Twelve of today's architectures, small. They were used in development."""

import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

from .parts import TEXT, Outputs, image, sentence, stem


class Detector(nn.Module):
    """An end-to-end head: distribution boxes on a grid, and the best twenty."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = stem(3, 16, 32, 32), nn.Conv2d(32, 4 * 8 + 5, 1)

    def forward(self, x):
        box, score = self.head(self.stem(x)).flatten(2).split([32, 5], 1)
        distance = (box.view(1, 4, 8, -1).softmax(2) * torch.arange(8.0).view(1, 1, 8, 1)).sum(2)
        centre = torch.stack(torch.meshgrid(torch.arange(8.0), torch.arange(8.0), indexing="xy")).flatten(1)[None] + 0.5
        boxes = torch.cat([centre - distance[:, :2], centre + distance[:, 2:]], 1).transpose(1, 2) * 8
        best, where = (4 * score).sigmoid().amax(1).topk(20)
        return boxes.gather(1, where[..., None].expand(-1, -1, 4)), best


class FlowWarp(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.flow, self.out = stem(3, 16), nn.Conv2d(16, 2, 3, padding=1), nn.Conv2d(16, 12, 3, padding=1)

    def forward(self, x):
        x = self.stem(x)
        line = torch.linspace(-1, 1, 16)
        grid = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)[None] + self.flow(x).tanh().permute(
            0, 2, 3, 1
        )
        return F.pixel_shuffle(self.out(F.grid_sample(x, grid, padding_mode="border", align_corners=True)), 2)


class TextLine(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.lstm, self.out = (
            stem(3, 16, 32),
            nn.LSTM(32, 24, 2, bidirectional=True, batch_first=True),
            nn.Linear(48, 37),
        )

    def forward(self, x):
        return self.out(self.lstm(self.stem(x).mean(2).transpose(1, 2))[0]).log_softmax(-1)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.mask = nn.GRU(33, 32, batch_first=True), nn.Linear(32, 33)
        self.register_buffer("window", torch.hann_window(64))

    def forward(self, wave):
        parts = torch.view_as_real(torch.stft(wave, 64, 32, window=self.window, return_complex=True))
        power = parts.square().sum(-1).add(1e-3).transpose(1, 2)
        return power.sqrt() * self.mask(self.gru(power.log())[0]).sigmoid()


class Clip(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv3d(3, 8, 3, padding=1),
            nn.BatchNorm3d(8),
            nn.ReLU(),
            nn.MaxPool3d(2),
            nn.Conv3d(8, 8, 3, padding=1, groups=8),
            nn.ReLU(),
            nn.AdaptiveAvgPool3d(1),
            nn.Flatten(),
            nn.Linear(8, 10),
        )

    def forward(self, x):
        return self.body(x)


class Upscaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1, padding_mode="reflect"),
            nn.PReLU(16),
            nn.Conv2d(16, 12, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, x):
        return (self.body(x) + F.interpolate(x, scale_factor=2.0, mode="bicubic")).clamp(0, 1)


class UNet(nn.Module):
    """GroupNorm, and attention with one projection for q, k and v."""

    def __init__(self):
        super().__init__()
        self.first, self.down, self.qkv = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 16, 3, 2, 1), nn.Linear(16, 48)
        self.up, self.last = nn.ConvTranspose2d(16, 16, 4, 2, 1), nn.Conv2d(32, 4, 3, padding=1)
        self.norms = nn.ModuleList(nn.GroupNorm(4, width) for width in (16, 16, 32))

    def forward(self, x):
        wide = self.first(x)
        x = self.down(F.silu(self.norms[0](wide)))
        q, k, v = self.qkv(self.norms[1](x).flatten(2).transpose(1, 2)).view(1, 64, 3, 2, 8).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v).transpose(2, 3).reshape(1, 16, 8, 8)
        return self.last(F.silu(self.norms[2](torch.cat([wide, self.up(x)], 1))))


SWIN = hf.SwinConfig(
    image_size=64, embed_dim=16, depths=[2, 2], num_heads=[2, 4], window_size=4, attn_implementation="eager"
)
MODELS = {  # name: (the network, its inputs)
    "swin": (lambda: Outputs(hf.SwinModel(SWIN), "pixel_values"), image()),
    "convnext": (
        lambda: Outputs(
            hf.ConvNextV2Model(hf.ConvNextV2Config(hidden_sizes=[8, 16, 24, 32], depths=[1, 1, 1, 1])), "pixel_values"
        ),
        image(),
    ),
    "segformer": (
        lambda: Outputs(
            hf.SegformerForSemanticSegmentation(
                hf.SegformerConfig(
                    hidden_sizes=[8, 16, 20, 32], depths=[1, 1, 1, 1], decoder_hidden_size=16, num_labels=5
                )
            ),
            "pixel_values",
            "logits",
        ),
        image(),
    ),
    "bert": (lambda: Outputs(hf.BertModel(hf.BertConfig(**TEXT)), "input_ids attention_mask"), sentence),
    "gpt2": (
        lambda: Outputs(
            hf.GPT2LMHeadModel(
                hf.GPT2Config(vocab_size=120, n_embd=32, n_layer=2, n_head=4, n_positions=32, use_cache=False)
            ),
            "input_ids attention_mask",
            "logits",
        ),
        sentence,
    ),
    "detector": (Detector, image()),
    "flow-warp": (FlowWarp, image(32)),
    "text-line": (TextLine, lambda: (torch.randn(1, 3, 16, 48),)),
    "denoiser": (Denoiser, lambda: (torch.randn(1, 512),)),
    "clip-3d": (Clip, lambda: (torch.randn(1, 3, 4, 16, 16),)),
    "upscaler": (Upscaler, lambda: (torch.rand(1, 3, 24, 24),)),
    "unet": (UNet, image(16)),
}

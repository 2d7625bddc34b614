"""Networks at their real size, with their weights from Hugging Face."""

import torch
import transformers as hf

from .parts import Outputs, image


def distilgpt2():
    network = hf.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", use_cache=False)
    return Outputs(network, "input_ids attention_mask", "logits")


def paragraph():
    return torch.randint(0, 50257, (1, 64)), (torch.arange(64) < torch.randint(32, 60, ())).long()[None]


def resnet50():
    return Outputs(hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), "pixel_values", "logits")


# name: (the network, its inputs)
MODELS = {"distilgpt2": (distilgpt2, paragraph), "resnet50": (resnet50, image(224))}
OPSETS = {"resnet50": 18}  # of those that are to convert as they are. rknn refuses the default

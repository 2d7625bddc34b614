"""Networks at their real size, with their weights from Hugging Face."""

import torch
import transformers as hf

from .parts import Outputs


def distilgpt2():
    network = hf.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", use_cache=False)
    return Outputs(network, "input_ids attention_mask", "logits")


def paragraph():
    return torch.randint(0, 50257, (1, 64)), (torch.arange(64) < torch.randint(32, 60, ())).long()[None]


MODELS = {"distilgpt2": (distilgpt2, paragraph)}  # name: (the network, its inputs)

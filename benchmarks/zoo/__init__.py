"""Default PyTorch exports, and the converters that each is put through.

To add a table: write a module with `MODELS` beside unseen.py, name it in export.py, and list its pairs here.
"""

# What exports them, in an environment of its own.
EXPORTER = {"oracle": "zoo-exporter@2.13.0", "needs": ["torch==2.13.0", "onnxscript==0.7.2", "transformers==5.23.0"]}
ORACLES = {
    "mnn": "mnn@3.6.1",
    "ncnn": "ncnn@1.0.20261020",
    "opencv": "opencv@5.1.0.95",
    "rknn": "rknn-build@2.5.0",
    "tvm": "tvm@0.27.0.post1",
}


def pairs(tools_by_model):
    """Cases with the fields of cases.toml. `unseen` has the judge's sample."""
    return {
        f"{name}-on-{tool}": {
            "model": f"zoo/{name}/model.onnx",
            "inputs": f"zoo/{name}/given",
            "unseen": f"zoo/{name}/unseen",
            "oracle": ORACLES[tool],
            "ends": "",
        }
        for name, tools in tools_by_model.items()
        for tool in tools.split()
    }


# Each of these pairs fails by hand as exported.
KNOWN = pairs(
    {
        "bert": "mnn ncnn rknn",
        "clip-3d": "rknn",
        "convnext": "mnn ncnn rknn",
        "denoiser": "ncnn opencv rknn tvm",
        "detector": "ncnn rknn",
        "flow-warp": "rknn",
        "gpt2": "mnn ncnn rknn",
        "segformer": "rknn",
        "swin": "ncnn rknn",
        "text-line": "mnn ncnn rknn tvm",
        "unet": "ncnn rknn",
        "upscaler": "mnn rknn",
    }
)
UNSEEN_MODELS = (
    *("llama", "t5-encoder", "whisper-encoder", "mobilevit"),
    *("conformer", "shufflenet", "spatial-transformer", "point-network"),
)
UNSEEN = pairs(dict.fromkeys(UNSEEN_MODELS, "ncnn mnn opencv tvm"))
LARGE = pairs({"distilgpt2": "ncnn rknn"})

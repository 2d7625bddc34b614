"""The networks on which `precision` is measured, each with samples to give it and others for the judge.

The photographs are those in scikit-image's wheel, which lists their makers and licences. The sentences are our own.
"""

import io
import json
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from PIL import Image

from . import cases, lossy_models, public_models

PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg", "camera.png")
SENTENCES = """the train to the coast leaves at seven and stops in every small town on the way
she planted beans behind the house but the birds found them first
our printer is broken again
how long does it take to boil an egg on a high mountain
the committee will vote on the new budget next week if enough members come
a cold wind blew across the empty field
please send me the report before the meeting starts
he learned to play the violin when he was already an old man
prices for bread and milk rose sharply during the winter
the museum has a large collection of maps from the last three centuries
water turns to ice faster in a shallow dish
why did the team lose the final after such a strong season
the doctor told her to rest for ten days and to drink more water
we missed the last bus and had to walk home in the rain
this phone has a good camera but its battery is weak
children were building a castle of sand near the water
the river floods the lower meadows almost every spring
can you recommend a quiet hotel near the station
the engine makes a strange noise whenever the car turns left
many stars that we see at night are larger than the sun
his second novel sold far better than the first
dinner is ready
the bridge was closed for repairs for more than a year
a small brown dog followed us through the market""".splitlines()
TOKENS = 32


def pictures(*names):
    files = public_models.files_of_wheel("scikit-image==0.26.0", *(f"skimage/data/{name}" for name in names))
    return [Image.open(io.BytesIO(data)).convert("RGB") for data in files]


def as_input(picture, mean, deviation):
    return ((np.asarray(picture) / 255 - mean) / deviation).transpose(2, 0, 1)[None].astype(np.float32)


def photos(count, side=224):
    """Square parts of the photographs, in turn."""
    random, found, samples = np.random.RandomState(0), pictures(*PHOTOS), []
    for picture in (found[number % len(found)] for number in range(count)):
        size = int(min(picture.size) * random.uniform(0.5, 1))
        left, top = (random.randint(length - size + 1) for length in picture.size)
        part = picture.resize((side, side), box=(left, top, left + size, top + size))
        samples.append([as_input(part, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
    return samples


def page_parts(count, width=160, height=160):
    """Parts of a photographed page of text, at twice its size."""
    random, [page], samples = np.random.RandomState(0), pictures("page.png"), []
    for _ in range(count):
        left, top = random.randint(page.width - width // 2), random.randint(page.height - height // 2)
        part = page.resize((width, height), box=(left, top, left + width // 2, top + height // 2))
        samples.append([as_input(part, 0.5, 0.5)])
    return samples


def sentences(count):
    """Each of their words is a token."""
    vocabulary = json.loads(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")).read_bytes())
    samples = []
    for sentence in SENTENCES[:count]:
        tokens = [vocabulary["model"]["vocab"][word] for word in ("[CLS]", *sentence.split(), "[SEP]")]
        ids = np.pad(tokens, (0, TOKENS - len(tokens)))[None]
        samples.append([ids, (ids > 0).astype(np.int64), np.zeros_like(ids)])
    return samples


def planted(build):
    return lambda models: onnx.shape_inference.infer_shapes(build()), lossy_models.noise, 8, 4


def resnet50(models):
    return onnx.load(cases.model_path({"model": "zoo/resnet50/model.onnx"}, models))


def minilm(models):
    return public_models.with_input_shape(public_models.minilm(), 1, TOKENS)


def text_detector(models):
    return public_models.with_input_shape(
        public_models.from_wheel(public_models.OCR, "v4_det_infer.onnx"), 1, 3, 160, 160
    )


# name: (the model, its samples, how many of them are given, how many more the judge has)
NETWORKS = {
    "boxes_and_scores": planted(lossy_models.boxes_and_scores),
    "outlier_channel": planted(lossy_models.outlier_channel),
    "outlier_and_boxes": planted(lossy_models.outlier_and_boxes),
    "large_squares": planted(lossy_models.large_squares),
    **{f"outlier_among_{count}": planted(partial(lossy_models.outlier_among, count)) for count in (100, 1000)},
    "resnet50": (resnet50, photos, 12, 12),
    "minilm": (minilm, sentences, 12, 12),
    "text_detector": (text_detector, page_parts, 12, 12),
}


def folder_of(name, models):
    """It holds model.onnx, and test_data_set_N folders in `given` and in `unseen`. It is made on first use."""
    if not ((folder := models / "precision" / name) / "model.onnx").exists():
        build, samples, given, unseen = NETWORKS[name]
        for number, sample in enumerate(samples(given + unseen)):
            place = folder / ("given" if number < given else "unseen") / f"test_data_set_{number}"
            place.mkdir(parents=True, exist_ok=True)
            for position, value in enumerate(sample):
                np.save(place / f"input_{position}.npy", value)
        onnx.save(build(models), folder / "model.onnx")
    return folder


def node_count(name, models):
    graph = onnx.load(folder_of(name, models) / "model.onnx").graph
    return sum(node.op_type != "Constant" for node in graph.node)

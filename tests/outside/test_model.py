"""The real default model and real tokenizers, from the hub."""

import base64
import random
import re
from pathlib import Path

import pytest

from harness_protocol.recall import Search
from harnessd.adapters.models import tokenizer
from harnessd.adapters.models.local import LocalEmbedder
from harnessd.config.settings import DEFAULT_EMBEDDER, Embedding
from harnessd.memory import tokens
from tests.support.recall import Recall
from tests.support.waiting import until
from tools.generate import ROOT

pytestmark = pytest.mark.outside


def test_the_default_model_downloads_on_first_use_and_then_needs_no_network(online):
    world = online
    del world.env["HF_HUB_OFFLINE"]
    world.commit({"a": ""})
    assert world.json("status")["embedder"]["state"] == "unused"
    recall = Recall(world)
    for text in ("The automobile would not start this morning", "Invoices are exported every night"):
        recall.remember(text)
    until(
        lambda: (
            (found := recall.call(Search, query="invoices")).hits and "downloading" in (found.degraded or "")
        )
    )
    assert recall.wait("embedded", timeout_s=200).embedded == 2
    [folder] = Path(world.env["HOME"]).glob(".cache/huggingface/hub/models--*/snapshots/*")
    for settings in (
        'embedder = "default"',
        f'embedder = "{folder}"\n[embedding]\nfile = "onnx/model_quantized.onnx"',
    ):
        world.hctl("daemon", "stop")
        world.settings(settings)
        world.hctl("status", env={"HF_HUB_OFFLINE": "1"})
        recall.wait("embedded")
        assert recall.texts("car engine trouble")[0].startswith("The automobile")
        assert recall.context("recipe for chocolate cake").text == ""


SEEDED = random.Random(1)
SAMPLES = {
    "prose": (ROOT / "docs/proof.md").read_text(),
    "code": (ROOT / "harnessd/runs/engine/driver.py").read_text(),
    "json": (ROOT / "protocol/schema/v1/frames.jsonl").read_text()[:20_000],
    "chinese": "我们决定把缓存放在本地。鬱鬱蔥蔥的饕餮纹。" * 20,
    "japanese": "このデータベースは遅いので、キャッシュを使います。" * 20,
    "korean": "우리는 캐시를 로컬에 두기로 결정했습니다. " * 20,
    "emoji": "👩‍👩‍👧 🙂🧪 " * 40,
    "hex": SEEDED.randbytes(500).hex(),
    "base64": base64.b64encode(SEEDED.randbytes(900)).decode(),
    "digits": " ".join(str(SEEDED.random()) for _ in range(50)),
}


@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "Xenova/all-MiniLM-L6-v2", "FacebookAI/xlm-roberta-base"]
)
def test_the_estimate_is_never_below_a_real_count(name):
    count = tokenizer.counter(name)
    ratios = {kind: round(tokens.estimate(text) / count(text), 2) for kind, text in SAMPLES.items()}
    print(name, ratios)
    assert min(ratios.values()) >= 1, ratios


def test_a_model_gives_the_same_vectors_from_safetensors_as_from_onnx():
    texts = ["The automobile would not start this morning", "def parse(header): pass", "."]
    from_onnx = LocalEmbedder(DEFAULT_EMBEDDER, Embedding(), lambda: None)
    settings = Embedding(file="model.safetensors")
    from_safetensors = LocalEmbedder("sentence-transformers/all-MiniLM-L6-v2", settings, lambda: None)
    products = from_onnx.embed(texts, is_query=False) * from_safetensors.embed(texts, is_query=False)
    assert products.sum(1).min() > 0.98


def test_the_model_that_doctor_offers_finds_other_languages_by_meaning(online):
    world = online
    del world.env["HF_HUB_OFFLINE"]
    world.commit({"a": ""})
    world.hctl("status")
    recall = Recall(world)
    car = "Автомобиль утром не заводится"
    for text in (car, "Счета выгружаются каждую ночь", "Пароли хешируем через argon2"):
        recall.remember(text)
    setting = re.search(r'embedder = "\S+"', " ".join(world.hctl("doctor", status=None).stdout.split()))[0]
    world.settings(setting)
    world.hctl("daemon", "stop")
    world.hctl("status")
    assert recall.wait("embedded", timeout_s=280).embedded == 3
    for prompt in ("по утрам машина не хочет запускаться", "the car does not start in the morning"):
        assert [item for item in (car, "Счета") if item in recall.context(prompt).text] == [car]
    assert recall.context("как испечь шоколадный торт").text == ""
    assert "not in English" not in world.hctl("doctor", status=None).stdout

"""A server over a socket, as real clients and a browser see it."""

import http.client
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import httpx2
import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient
from prometheus_client.parser import text_string_to_metric_families
from serving import running
from twins import TEXTS, assert_same, reference, reference_scores

import nimbert
from nimbert import NimbertError

HOSTILE = "我的手机 😀 my cat <script>document.title='x'</script> & <b>"


@pytest.fixture(scope="module")
def models(folders):
    return {name: nimbert.load(folder, precision="fp32") for name, folder in folders.items()}


@pytest.fixture(scope="module")
def web(address):
    with httpx2.Client(base_url=address, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def client(address, web):
    return openai.OpenAI(base_url=f"{address}/v1", api_key="none", max_retries=0)


def test_shortened_vectors_and_prompts(web, client, models):
    wanted = models["vectors"].embed("my cat", dimensions=8, normalize=True).tolist()
    assert client.embeddings.create(model="vectors", input="my cat", dimensions=8).data[0].embedding == wanted
    asked = {"inputs": "my cat", "dimensions": 8}
    assert np.float32(web.post("/embed", json=asked | {"prompt_name": "query"}).json()).tolist() == [wanted]
    assert web.post("/embed", json=asked | {"prompt_name": "absent"}).status_code == 422


def test_our_route_gives_the_results_of_python(web, models):
    def results(model, inputs, **options):
        return web.post("/v1/predict", json={"model": model, "inputs": inputs, **options}).json()["results"]

    texts, question = [*TEXTS, HOSTILE, "my cat " * 200], {"question": "a cat", "context": HOSTILE}
    assert results("entities", texts) == list(map(asdict, models["entities"].predict(texts)))
    labels = models["labels"].predict(texts, all_scores=True)
    assert results("labels", texts, all_scores=True) == [
        {"label": one.label, "score": one.score, "scores": one.scores} for one in labels
    ]
    assert results("answers", [question])[0]["score"] == models["answers"].predict(question).score
    assert results("vectors", "my cat") == [{"vector": models["vectors"].embed("my cat").tolist()}]
    options = {"beams": 3, "max_new_tokens": 9}
    assert (
        results("writer", "the cat", decoding=options)[0]["text"]
        == models["writer"].generate("the cat", **options).text
    )
    schemas = web.get("/openapi.json").json()["components"]["schemas"]
    assert {"PredictRequest", "Entity", "Answer", "CompletionRequest"} <= schemas.keys()


def test_a_request_gets_the_first_model_that_takes_its_input(folders):
    with running(folders["entities"], folders["answers"], "--precision", "fp32") as (address, _):
        for inputs, model in (("my cat", "entities"), ({"question": "who", "context": "my cat"}, "answers")):
            answer = httpx2.post(f"{address}/v1/predict", json={"inputs": inputs}, trust_env=False)
            assert answer.json()["model"] == model


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_openai_embeddings(client, models, options):
    found = client.embeddings.create(model="vectors", input=TEXTS, **options)
    assert np.array_equal(
        np.array([one.embedding for one in found.data], np.float32), models["vectors"].embed(TEXTS)
    )
    assert found.usage.prompt_tokens == sum(map(len, models["vectors"].checkpoint.tokenizer.whole(TEXTS)))
    assert [one.id for one in client.models.list()] == list(models)
    assert client.models.retrieve("writer").task == "lm"


@pytest.mark.filterwarnings("ignore:deprecated")
def test_openai_completions_whole_and_streamed(client, models):
    prompts, asked = ["the cat", "我的手机 😀"], {"model": "writer", "max_tokens": 20, "temperature": 0}
    expected = models["writer"].generate(prompts, max_new_tokens=20)
    whole = client.completions.create(prompt=prompts, n=1, frequency_penalty=0, logit_bias={}, **asked)
    assert [one.text for one in whole.choices] == [one.text for one in expected]
    assert whole.usage.completion_tokens == sum(len(one.tokens) for one in expected)
    *chunks, last = client.completions.create(
        prompt=prompts, stream=True, stream_options={"include_usage": True}, **asked
    )
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert ("".join(one.text for one in own), own[-1].finish_reason) == (
            choice.text,
            choice.finish_reason,
        )
    assert (len(chunks) > 4, last.usage) == (True, whole.usage)
    drawn = [
        client.completions.create(model="writer", prompt="a", seed=seed).choices[0].text for seed in (1, 1, 2)
    ]
    assert drawn[0] == drawn[1] != drawn[2]
    assert len({one.text for one in client.completions.create(model="writer", prompt=["a"] * 3).choices}) == 3


def test_the_hubs_client_and_the_routes_of_tei(address, web, folders, models):
    vector = models["vectors"].embed("my cat")
    assert_same(InferenceClient(address).feature_extraction("my cat")[0], vector / np.linalg.norm(vector))
    assert_same(
        InferenceClient(f"{address}/embed").feature_extraction("my cat", normalize=False, truncate=True)[0],
        vector,
    )
    assert (
        InferenceClient(f"{address}/predict").text_classification("my cat").label
        == models["labels"].predict("my cat").label
    )

    pair, batch = (
        web.post("/predict", json={"inputs": inputs}).json() for inputs in (["a", "b"], [["a"], ["b"]])
    )
    for ours, theirs in zip(
        [pair, *batch], reference_scores(folders["labels"], [("a", "b"), "a", "b"]), strict=True
    ):
        assert_same(np.array([one["score"] for one in ours]), np.sort(theirs)[::-1])
    ranks = web.post("/rerank", json={"query": "a cat", "texts": TEXTS[2:], "return_text": True}).json()
    logits = np.array(
        [out.logits.item() for out in reference(folders["ranker"], [("a cat", text) for text in TEXTS[2:]])]
    )
    assert [one["text"] for one in ranks] == [TEXTS[2 + i] for i in np.argsort(-logits)]
    assert ranks[0]["score"] == pytest.approx(1 / (1 + np.exp(-logits.max())), abs=1e-4)
    assert web.get("/info").json()["model_type"] == {"embedding": {"pooling": "mean"}}
    assert web.get("/health").status_code == 200
    counted = {
        family.name: family.samples for family in text_string_to_metric_families(web.get("/metrics").text)
    }
    assert {"route": "/rerank", "status": "200"} in [sample.labels for sample in counted["nimbert_requests"]]


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/embeddings", {"input": [[101, 7]]}, 400, "check_embedding_ctx_length=False"),
        ("/v1/embeddings", {"input": "a", "dimensions": 80}, 422, "dimensions can be at most 78"),
        ("/v1/embeddings", {"input": "a", "model": "/etc"}, 404, "the models are vectors"),
        ("/v1/embeddings", {"input": "a", "model": "labels"}, 422, "labels cannot embed"),
        ("/v1/embeddings", {"input": []}, 422, "at least 1"),
        ("/v1/embeddings", {"input": ["a"] * 2049}, 422, "at most 2048"),
        ("/v1/embeddings", {"input": ["a", "b" * 200_001]}, 422, "input[1]: String should have at most"),
        ("/v1/embeddings", {"input": "a\ud800"}, 422, "input"),
        ("/v1/completions", {"prompt": "a", "n": 2}, 422, "n: "),
        ("/v1/completions", {"prompt": "a", "logprobs": 0}, 422, "logprobs"),
        ("/v1/completions", {"prompt": "a", "colour": 1}, 422, "colour: this option is not supported"),
        ("/v1/completions", {"prompt": "a " * 999, "stream": True}, 422, "has room for"),
        (
            "/v1/predict",
            {"model": "answers", "inputs": [["a", "b"], "c"]},
            422,
            "item 1: this model takes pairs",
        ),
        ("/v1/predict", {"model": "labels", "inputs": "a", "decoding": {}}, 422, "cannot take those options"),
        ("/v1/predict", {"model": "writer", "inputs": "a", "decoding": {"beams": 0}}, 422, "beams"),
        ("/v1/explain", {"model": "labels", "input": "a", "label": "other"}, 422, "label must be"),
        ("/embed", {"inputs": "a", "truncation_direction": "left"}, 422, "truncation_direction"),
        ("/predict", {"inputs": ["a", "b", "c"]}, 422, "at most 2"),
        ("/embed", b"{", 422, "not JSON"),
        ("/embed", b"[]", 422, "the body"),
        ("/nowhere", {}, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_its_reason(web, path, body, status, message):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = web.post(path, content=content, headers={"Content-Type": "application/json"})
    error = response.json()["error"]
    assert response.status_code == status
    assert message in (error["message"] if path.startswith("/v1") else error)


def test_what_a_foreign_page_or_a_huge_body_would_send_is_refused(web):
    assert web.post("/embed", json={"inputs": "a"}, headers={"Host": "example.test"}).status_code == 403
    assert web.post("/embed", content='{"inputs": "a"}').status_code == 415
    for content in (b" " * (9 << 20), iter([b" " * (1 << 20)] * 9)):
        assert (
            web.post("/embed", content=content, headers={"Content-Type": "application/json"}).status_code
            == 413
        )


def test_concurrent_requests_get_their_own_answers(web, models):
    texts = [f"my cat {i} " * (1 + i % 9) for i in range(48)]

    def ask(i):
        decoding = {"beams": 1 + i % 3, "max_new_tokens": 6}
        written = web.post(
            "/v1/predict", json={"model": "writer", "inputs": texts[i][:30], "decoding": decoding}
        )
        assert (
            written.json()["results"][0]["text"] == models["writer"].generate(texts[i][:30], **decoding).text
        )
        return web.post("/embed", json={"inputs": texts[i], "normalize": False}).json()[0]

    with ThreadPoolExecutor(12) as pool:
        assert np.array_equal(
            np.array(list(pool.map(ask, range(48))), np.float32), models["vectors"].embed(texts)
        )


def test_another_address_needs_a_key(folders):
    with pytest.raises(NimbertError, match="--api-key, or --no-auth"):
        nimbert.serve(folders["labels"], host="0.0.0.0")


def test_a_key_guards_the_models_and_sigterm_lets_requests_finish(folders):
    with running(
        folders["vectors"], "--precision", "fp32", env=os.environ | {"NIMBERT_API_KEY": "secret"}
    ) as (address, process):
        for path, status in {"/health": 200, "/": 200, "/metrics": 401, "/v1/models": 401}.items():
            assert httpx2.get(address + path, headers={"Authorization": "Bearer wrong"}).status_code == status
        body, keyed = (
            json.dumps({"inputs": ["private words"] * 500}).encode(),
            {"Authorization": "Bearer secret"},
        )
        connection = http.client.HTTPConnection(address.removeprefix("http://"))
        connection.request(
            "POST",
            "/embed",
            body[:9],
            keyed | {"Content-Type": "application/json", "Content-Length": len(body)},
        )
        while "in_progress 1" not in httpx2.get(f"{address}/metrics", headers=keyed).text:
            pass
        process.send_signal(signal.SIGTERM)
        connection.send(body[9:])
        assert len(json.load(connection.getresponse())) == 500
        assert "private" not in process.communicate(timeout=30)[1]


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on the PATH")
def test_the_pages_in_a_browser(address, models, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, problems, fetched = browser.new_page(), [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(address)
        expect.set_options(timeout=30_000)

        def run(model, button="#run", second=None):
            page.select_option("#model", model)
            page.fill("#first", HOSTILE)
            if second:
                page.fill("#second", second)
            page.click(button)
            return page.locator("#result")

        expect(run("labels").locator(".bar.chosen span")).to_have_text(
            models["labels"].predict(HOSTILE).label
        )
        entities = models["entities"].predict(HOSTILE).entities
        assert any(entity.start > HOSTILE.index("😀") for entity in entities)
        expect(run("entities").locator("mark")).to_have_text([one.text + one.label for one in entities])
        expect(run("answers", second=HOSTILE).locator(".passage")).to_contain_text("😀")
        expect(run("vectors").locator("h2")).to_have_text("Cosine")
        expect(run("writer").locator(".passage")).to_contain_text(HOSTILE)
        expect(page.locator(".written")).not_to_be_empty()
        expect(run("labels", "#explain").locator(".passage").first).to_have_text(HOSTILE)
        assert all(url.startswith(address) for url in fetched)

        nimbert.explain(models["labels"], HOSTILE, out=tmp_path / "why.html")
        page.goto((tmp_path / "why.html").as_uri())
        expect(page.locator(".passage")).to_have_text(HOSTILE)
        page.locator(".heads button").nth(1).click()
        expect(page.locator("h3")).to_have_text("Layer 1, head 2")
        assert (page.title(), problems) == ("nimbert explanation", [])

"""Generating text with the small decoders, whose weights are random."""

import io
import json
import zipfile
import zlib
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import interp
from interp.cli.main import main
from interp.formats import bundles
from interp.formats.loading import Source
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType, Model, Signature
from interp.graph.builder import GraphBuilder
from interp.language.conventions import Conventions, read_conventions
from interp.language.generation import Generation
from interp.language.sampler import Sampler
from tests.support.graphs import Graph, ints
from tests.support.shared import shared

tokenizers = pytest.importorskip("tokenizers")
sentencepiece = pytest.importorskip("sentencepiece")

PROMPT = "import os, shutil, sys, tempfile from pathlib import Path; the weights are random"


def small(name):
    return shared(f"modern/small/{name}")


@pytest.fixture(scope="module")
def tokenizer_json():
    with bundles.open_bundle(small("llm_hf_dyn8.litertlm")) as bundle:
        return zlib.decompress(bundle.of_kind(bundles.HUGGING_FACE)[0].read()[8:]).decode()


@pytest.fixture
def folder(tmp_path, tokenizer_json):
    (tmp_path / "tokenizer.json").write_text(tokenizer_json, "utf-8")
    return tmp_path


def official_greedy(path, prompt, count):
    """One token at a time through `decode` alone, with the cache copied in and out."""
    official = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(str(path))
    decode = official.get_signature_runner("decode")
    fed = {name: np.zeros(d["shape"], d["dtype"]) for name, d in decode.get_input_details().items()}
    tokens = list(prompt)
    for position in range(len(prompt) + count - 1):
        fed["tokens"][...], fed["input_pos"][...] = tokens[position], position
        if "mask" in fed:
            seen = np.arange(64) <= position
            fed["mask"][...] = seen if fed["mask"].dtype == bool else np.where(seen, 0, -np.inf)
        fed |= decode(**fed)
        tokens += [int(fed.pop("logits").argmax())][: position + 2 - len(tokens) > 0]
    return tokens[len(prompt) :]


def command(*arguments, **options):
    return CliRunner().invoke(main, ["generate", *map(str, arguments)], **options)


@pytest.mark.parametrize("name", ["llm_hf_f32", "llm_hfgpu_f32", "llm_gen_f32"])
def test_greedy_tokens_are_the_official_runtimes(backend, folder, name):
    path = small(f"{name}.tflite")
    model = interp.LanguageModel(path, folder, backend=backend)
    # Decoding alone; a padded prefill; several; and a last one that would pass the cache's end.
    for length in (3, 12, 35, 58):
        reply = model.generate("\n!" * (length // 2), max_tokens=6)
        text = "".join(reply)
        assert len(reply.prompt_tokens) == length // 2 * 2
        assert reply.tokens == official_greedy(path, reply.prompt_tokens, 6)
        assert (reply.text, reply.stop) == (text, "max tokens")


def test_json_and_streamed_text_agree(tokenizer_json):
    arguments = small("llm_hf_dyn8.litertlm"), "-", "--no-template", "--max-tokens", 9
    found = json.loads(command(*arguments, "--json", input=PROMPT).stdout)
    tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json)
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    assert found["prompt_tokens"] == tokenizer.encode(PROMPT).ids
    assert (len(found["tokens"]), found["text"]) == (9, tokenizer.decode(found["tokens"]))
    shown = command(*arguments, input=PROMPT).stdout
    assert all(character >= " " or character in "\n\t" for character in shown)
    assert [c for c in shown if c in "ABCXYZ"] == [c for c in found["text"] if c in "ABCXYZ"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_prompt_may_be_saved_on_windows(encoding):
    def tokens(prompt, **given):
        arguments = small("llm_hf_dyn8.litertlm"), prompt, "--no-template", "--max-tokens", 0
        return json.loads(command(*arguments, "--json", **given).stdout)["prompt_tokens"]

    assert tokens("-", input="Un café\r\nnoir".encode(encoding)) == tokens("Un café\nnoir")


def test_a_reply_ends_when_the_cache_is_full(folder):
    result = command(small("llm_hf_f32.tflite"), "\n!" * 30, "--tokenizer", folder, "--json")
    assert (len(json.loads(result.stdout)["tokens"]), result.exit_code) == (5, 0)
    assert json.loads(result.stdout)["stop"] == "cache full"


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (
            "llm_hf_dyn8.litertlm",
            ["\n!" * 40, "--no-template"],
            "80 tokens, but the model's cache holds 64",
        ),
        ("llm_hf_dyn8.litertlm", ["", "--no-template"], "the prompt is empty"),
        ("llm_hf_dyn8.litertlm", ["a", "--top-p", 2], "top-p is 2.0"),
        ("llm_hf_dyn8.litertlm", ["a", "--temperature", "nan"], "temperature is nan"),
        ("llm_hf_f32.tflite", ["a"], "--tokenizer"),
        ("llm_hf_f32.tflite", ["a", "--tokenizer", __file__], "neither a tokenizer.json nor"),
        ("minilm_f32.tflite", ["a"], "not a language model"),
    ],
)
def test_refusals(model, arguments, message):
    result = command(small(model), *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_a_seed_repeats_a_sample_and_a_later_reply_ends_an_earlier():
    model = interp.LanguageModel(small("llm_hf_dyn8.litertlm"))
    first, again, other = (
        model.generate("a", template=False, max_tokens=12, top_k=50, seed=seed)
        for seed in (1, 1, 2)
    )
    assert "".join(first) == "".join(again) != "".join(other)
    earlier, later = (model.generate("a", template=False) for _ in range(2))
    next(earlier), next(later)
    with pytest.raises(interp.InputError, match="later reply"):
        list(earlier)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((None, None, None), [0, 1, 0, 0]),
        ((1.0, None, None), [0.2, 0.4, 0.1, 0.3]),
        ((0.5, None, None), np.array([4, 16, 1, 9]) / 30),
        ((None, 2, None), [0, 4 / 7, 0, 3 / 7]),
        ((None, None, 0.75), [2 / 9, 4 / 9, 0, 3 / 9]),
    ],
)
def test_sampling_follows_the_probabilities(options, expected):
    sample, logits = Sampler(*options, seed=0), np.log(np.float32([2, 4, 1, 3]))
    shares = np.bincount([sample(logits) for _ in range(3000)], minlength=4) / 3000
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert ((shares == 0) == (np.array(expected) == 0)).all()


def test_the_bundles_template_and_stop_tokens():
    conventions = read_conventions(small("llm_hf_dyn8.litertlm"))
    tokens = conventions.prompt_tokens("Hi {{ 1 }}", use_template=True)
    assert "".join(map(conventions.vocabulary.piece, tokens)).replace("Ġ", " ").split("Ċ")[2:] == [
        "<|im_start|>user",
        "Hi {{ 1 }}<|im_end|>",
        "<|im_start|>assistant",
        "",
    ]
    assert conventions.stop_tokens == {2}


def test_the_files_beside_a_tokenizer_and_a_sandboxed_template(folder):
    config = {
        "chat_template": "[{{ messages[0].content }}]",
        "eos_token": {"content": "<|im_end|>"},
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text('{"eos_token_id": [7, 8]}')
    conventions = read_conventions(folder / "tokenizer.json")
    assert conventions.vocabulary.decode(conventions.prompt_tokens("a", True)) == "[a]"
    assert conventions.stop_tokens == {2, 7, 8}
    (folder / "chat_template.jinja").write_text("{{ messages.__class__.__mro__[1] }}")
    with pytest.raises(interp.BrokenModelError, match="chat template failed"):
        read_conventions(folder).prompt_tokens("a", True)


@pytest.mark.parametrize(
    ("stops", "expected", "stop"),
    [
        ([], "né 🙂 STOP more", "max tokens"),
        (["STOP"], "né 🙂 ", "stop token"),
        (["STOX"], "né 🙂 STOP more", "max tokens"),
    ],
)
def test_pieces_are_whole_characters_and_end_before_a_stop(folder, stops, expected, stop):
    vocabulary = read_conventions(folder).vocabulary
    tokens = iter(vocabulary.encode("né 🙂 STOP more"))
    reply = Generation(Conventions(vocabulary, stops=stops), [40], tokens, "max tokens")
    assert ("".join(reply), reply.stop) == (expected, stop)


def test_a_mediapipe_bundle_with_sentencepiece(tmp_path):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([PROMPT, "Q: A:"]), model_writer=model, vocab_size=30, minloglevel=2
    )
    template = field(2, b"Q: ") + field(3, b" A:")
    with zipfile.ZipFile(tmp_path / "m.task", "w") as archive:
        archive.write(small("llm_gen_f32.tflite"), "TF_LITE_PREFILL_DECODE")
        archive.writestr("TOKENIZER_MODEL", model.getvalue())
        archive.writestr("METADATA", field(6, b"<s>") + field(5, b"</s>") + field(8, template))
    reply = interp.generate(tmp_path / "m.task", "the", max_tokens=4)
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    assert reply.prompt_tokens == processor.encode("Q: the A:", add_bos=True)
    list(reply)
    assert reply.tokens == official_greedy(small("llm_gen_f32.tflite"), reply.prompt_tokens, 4)


def test_a_bundle_whose_embedder_is_a_model_of_its_own(folder):
    path = small("llm_hf_f32.tflite")
    whole = Source.from_path(path).parse()
    graphs, signatures = list(whole.subgraphs), {}
    for key, signature in whole.signatures.items():
        graph = graphs[signature.subgraph]
        lookup = next(node for node in graph.nodes if node.op == "EMBEDDING_LOOKUP")
        inputs = {name: index for name, index in signature.inputs.items() if name != "tokens"}
        inputs["embeddings"], table = lookup.outputs[0], graph.tensors[lookup.inputs[1]].value
        nodes = graph.nodes[graph.nodes.index(lookup) + 1 :]
        graphs[signature.subgraph] = replace(graph, nodes=nodes, inputs=tuple(inputs.values()))
        signatures[key] = replace(signature, inputs=inputs)
    embedder = GraphBuilder()
    row = embedder.apply("GATHER", [embedder.constant(table), embedder.input((1, 1), DType.INT32)])
    with zipfile.ZipFile(folder / "m.task", "w") as archive:
        decoder = replace(whole, subgraphs=tuple(graphs), signatures=signatures)
        archive.writestr("TF_LITE_PREFILL_DECODE", write_tflite(decoder))
        archive.writestr("TF_LITE_EMBEDDER", write_tflite(embedder.model(row)))
    reply = interp.generate(folder / "m.task", "\n!" * 10, tokenizer=folder, max_tokens=4)
    list(reply)
    assert reply.tokens == official_greedy(path, reply.prompt_tokens, 4)


def summing_decoder(capacities):
    """Its next token follows from the sum of all those that it has seen, each plus one."""
    graphs, signatures = [], {}
    for suffix, capacity in capacities.items():
        for key, length in (("decode", 1), ("prefill_4", 4), ("prefill_16", 16)):
            g = Graph()
            inputs = {
                "tokens": g.input((1, length), DType.INT32),
                "input_pos": g.input((length,), DType.INT32),
                "mask": g.input((1, 1, length, capacity), DType.FLOAT16),
                "kv_cache_c_0": g.input((1, capacity), DType.INT32),
            }
            added = g.op("SUM", g.op("ADD", inputs["tokens"], ints(1)), ints([1]))
            total = g.op("ADD", inputs["kv_cache_c_0"], added)
            chosen = g.op("ADD", g.op("FLOOR_MOD", total, ints(97)), ints(100))
            logits = g.op("GATHER", g.constant(np.eye(512, dtype=np.float32)), chosen)
            outputs = {"kv_cache_c_0": total, "logits": logits}
            signatures[key + suffix] = Signature(len(graphs), inputs, outputs)
            graphs.append(g.subgraph(*outputs.values()))
    return write_tflite(Model(tuple(graphs), signatures))


@pytest.mark.parametrize("capacities", [{"": 32}, {"_cache_32": 32, "_cache_16": 16}])
def test_a_running_state_sees_each_token_once(folder, capacities):
    (folder / "m.tflite").write_bytes(summing_decoder(capacities))
    model = interp.LanguageModel(folder / "m.tflite", folder)
    for pairs in (1, 3, 7, 14):
        reply = model.generate("\n!" * pairs, max_tokens=3)
        list(reply)
        tokens = list(reply.prompt_tokens)
        for _ in range(3):
            tokens.append(100 + (sum(tokens) + len(tokens)) % 97)
        assert reply.tokens == tokens[-3:]

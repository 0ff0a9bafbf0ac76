"""Sentences, through the tokenizer that the model's metadata describes."""

import io
import sys
import zipfile

import flatbuffers
import numpy as np
import pytest

from interp.graph import DType
from tests.pipeline.helpers import echo, fed, refusal, results
from tests.support.shared import shared

BERT, SENTENCEPIECE = 4, 5  # In the metadata schema's ProcessUnitOptions.
VOCABULARY = "[PAD] [UNK] [CLS] [SEP] play ##ing the , cello".replace(" ", "\n").encode()


def with_tokenizer(kind, file, length):
    """A model that gives back BERT's three inputs."""
    builder = flatbuffers.Builder()

    def table(offsets, union=0):
        builder.StartObject(8)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        builder.PrependUint8Slot(0, union, 0)
        return builder.EndObject()

    def listed(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    options = table({0: listed(table({0: builder.CreateString("tokens")}))})
    subgraph = table({5: listed(table({1: options}, kind))})
    builder.Finish(table({3: listed(subgraph)}), b"M001")
    metadata = {"TFLITE_METADATA": np.frombuffer(builder.Output(), np.uint8)}
    names = ["input_mask", "input_word_ids", "input_type_ids"]
    content = io.BytesIO(
        echo(*[(1, length)] * 3, dtype=DType.INT32, names=names, metadata=metadata)
    )
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr("tokens", file)
    return content.getvalue()


def inputs_of(result):
    return [output.values[0].tolist() for output in result.outputs.values()]


def test_accents_are_composed():
    pytest.importorskip("tokenizers")
    model = with_tokenizer(BERT, VOCABULARY + "\ncaf\u00e9".encode(), -1)
    assert inputs_of(*results(model, ["cafe\u0301"]))[1] == [2, 9, 3]


def test_wordpiece():
    pytest.importorskip("tokenizers")
    text = "Playing, oboe\n\n" + "the cello " * 5
    short, long = results(with_tokenizer(BERT, VOCABULARY, 7), io.StringIO(text))
    assert inputs_of(short) == [[1] * 6 + [0], [2, 4, 5, 7, 1, 3, 0], [0] * 7]
    assert inputs_of(long)[1] == [2, 6, 8, 6, 8, 6, 3]
    assert (short.warnings, long.warnings) == ([], ["a sentence was cut to the input's 7 tokens"])
    (open_length,) = results(with_tokenizer(BERT, VOCABULARY, -1), ["cello"])
    assert inputs_of(open_length) == [[1, 1, 1], [2, 8, 3], [0, 0, 0]]


def test_sentencepiece():
    library, file = pytest.importorskip("sentencepiece"), io.BytesIO()
    library.SentencePieceTrainer.train(
        sentence_iterator=iter(["ab ba"]),
        model_writer=file,
        model_type="char",
        control_symbols=["[CLS]", "[SEP]"],
        minloglevel=2,
    )
    (result,) = results(with_tokenizer(SENTENCEPIECE, file.getvalue(), -1), ["Ab"])
    pieces = library.SentencePieceProcessor(model_proto=file.getvalue())
    assert pieces.id_to_piece(inputs_of(result)[1]) == ["[CLS]", "\u2581", "a", "b", "[SEP]"]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "[text]" in refusal(with_tokenizer(BERT, VOCABULARY, 7), ["cello"])


@pytest.fixture
def sentiment():
    pytest.importorskip("re2")
    return shared("corpus/text_sentiment_average_embedding.tflite").read_bytes()


def test_the_scores_of_the_task_library(sentiment):
    """Its own tests publish them for this model."""
    sentences = [
        "This is the best movie I\u2019ve seen in recent years. Strongly recommend it!",
        "What a waste of my time.",
    ]
    table = "stars,text\n" + "".join(f"1,{sentence}\n" for sentence in sentences)
    for found in (
        results(sentiment, io.BytesIO("\r\n".join(sentences).encode("cp1252"))),
        results(sentiment, io.StringIO(table), columns=["text"]),
    ):
        best = [result.outputs["Identity"].top[0][0] for result in found]
        assert [choice.label for choice in best] == ["Positive", "Negative"]
        assert [choice.score for choice in best] == pytest.approx([0.5134266, 0.8131295], abs=1e-6)


def test_a_text_file_may_hold_the_numbers_of_tokens(sentiment):
    numbers = io.StringIO(" ".join(["1", "4"] + ["0"] * 254))
    np.testing.assert_array_equal(fed(sentiment, numbers), fed(sentiment, ["the"]))

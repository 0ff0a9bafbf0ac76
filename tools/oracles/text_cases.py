"""Operators on strings, and tensorflow-text's tokenizers."""

import io
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text as text
from tensorflow_text.python.ops import (
    ngrams_op,
    trimmer_ops,
    whitespace_tokenizer,
    wordpiece_tokenizer,
)

from oracles.graphs import Cases, floats, given, integers, op

SENTENCES = [
    "They're the  greatest, said\tÉmile!",
    "",
    " the 世界 \uff34\uff28\uff25\u00a0Straße\u00ad ##est ﬁn. ",
    "thethethethethethethe greatx ##",
]
DAMAGED = [b"a\xffb", b"\xe4\xb8 \x01\xf0\x9f\x98\x80\xc0\xaf"]
VOCABULARY = "[UNK] the ##the they ##y ' re great ##est , said # ### 世 . e ##m ##ile s ##t"
PIECES = VOCABULARY.split()


def cases() -> Cases:
    for table in (strings, patterns, unicode, words, sentences):
        yield from table()


def parts(*ragged: Any) -> list[Any]:
    return list(tf.nest.flatten(ragged, expand_composites=True))


def rows(values: list[int], splits: list[int]) -> Any:
    return tf.RaggedTensor.from_row_splits(given(values), given(splits, "i8"), validate=False)


def strings() -> Cases:
    lines, grid = given(SENTENCES), given([["a", "bc", ""], ["d", "e", "f"]])
    for name in ("StringLower", "StringUpper"):
        yield op(name, lines)
        yield op(name, lines, encoding="utf-8")
    yield op("StringStrip", lines)
    for unit in ("BYTE", "UTF8_CHAR"):
        yield op("StringLength", lines, unit=unit)
        yield op("Substr", lines, given([-7, 0, 5, 3]), given([3, 2, 6, -1]), unit=unit)
    yield op("Add", grid, given("!"))
    yield op("Add", given("a"), given("b"))
    yield op("StringJoin", [grid, given("x"), grid], separator="-")
    yield op("ReduceJoin", grid, [0, 1], separator="+")
    yield op("ReduceJoin", grid, -1, keep_dims=True)
    yield op("UnsortedSegmentJoin", grid, given([2, 2]), 3, separator=" ")
    for separator, most in (("", -1), ("", 1), (" ", -1), ("the", 2)):
        yield op("StringSplitV2", lines, separator, maxsplit=most)
    yield op("StringSplit", lines, " ,]^")
    yield op("StringSplit", lines, " e", skip_empty=False)
    yield op("StringSplit", given(["ab", ""]), "")
    tokens = given([*"abcde"]), given([0, 4, 4, 5], "i8")
    for widths, pad, keep in (
        ([1, 3], 0, False),
        ([3], -1, False),
        ([2, 4], 1, True),
        ([3], 0, True),
    ):
        options: Any = {"ngram_widths": widths, "pad_width": pad, "preserve_short_sequences": keep}
        yield op("StringNGrams", *tokens, separator="|", left_pad="<", right_pad=">", **options)
    joining: Any = {"width": 2, "axis": -1, "string_separator": "_"}
    for values, splits in ((tokens[0], [tokens[1]]), (grid, [])):
        yield ngrams_op.gen_ngrams_op.tf_text_ngrams_string_join(values, splits, **joining)
    keys = given([("abcdefg" * 20)[:size] for size in (0, 1, 2, 3, 4, 7, 8, 16, 17, 33, 65, 130)])
    yield op("StringToHashBucketFast", keys, num_buckets=2**62)
    yield op("StringToHashBucket", keys, num_buckets=2**62)
    yield op("StringToHashBucketStrong", keys, num_buckets=2**62, key=[133, -7])
    yield op("StringToNumber", given(["1.5", " -2e3 ", "inf"]))
    yield op("StringToNumber", given(["15", "-2"]), out_type=tf.int64)
    for options in ({}, {"precision": 2, "scientific": True}, {"shortest": True, "width": 9}):
        yield op("AsString", floats(3), **options)
    yield op("AsString", integers(3), width=3, fill="0")
    yield op("AsString", given([True, False]))
    yield op("DecodeRaw", given(["abcd", "efgh"]), out_type=tf.int16, little_endian=False)
    yield (encoded := op("EncodeBase64", lines))
    yield op("DecodeBase64", encoded)


def patterns() -> Cases:
    lines = given(SENTENCES)
    punctuation = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'
    rules = [
        (punctuation, ""),
        (r"(t)(h)?", r"\2\\\1\0"),
        ("e*", "-"),
        (r"^\s|\pL\b", "_"),
        ("e", r"\1"),
    ]
    for pattern, rewrite in rules:
        yield op("StaticRegexReplace", lines, pattern=pattern, rewrite=rewrite)
    yield op("RegexReplace", lines, given("e."), given("X"), replace_global=False)
    yield op("StaticRegexFullMatch", lines, pattern=r"(?i)THE.*")
    yield op("RegexFullMatch", lines, given(r"\s.*|"))
    yield op_outputs(text.regex_split(lines, r"\s|\pP", r"\pP").flat_values)


def unicode() -> Cases:
    lines = given([line.encode() for line in SENTENCES] + DAMAGED)
    yield op("UnicodeDecode", lines, input_encoding="UTF-8")
    yield op("UnicodeDecode", lines, input_encoding="utf8", replace_control_characters=True)
    yield op("UnicodeDecodeWithOffsets", lines, input_encoding="UTF-8", errors="ignore")
    yield op("UnicodeTranscode", lines, input_encoding="UTF-8", output_encoding="UTF-8")
    codes = given([72, 0x4E16, 0xD800, 0x1F600, 0x110000]), given([0, 2, 2, 5], "i8")
    yield op("UnicodeEncode", *codes, output_encoding="UTF-8")
    yield op("UnicodeEncode", *codes, output_encoding="UTF-16-BE", replacement_char=0x3F41)
    yield text.case_fold_utf8(given(SENTENCES))
    for form in ("NFD", "NFKC"):
        yield text.normalize_utf8(given(SENTENCES), form)


def words() -> Cases:
    lines = given(SENTENCES)
    yield op_outputs(text.WhitespaceTokenizer().tokenize(lines).flat_values)
    letters = op("UnicodeDecode", lines, input_encoding="UTF-8")
    yield whitespace_tokenizer.gen_whitespace_tokenizer.whitespace_tokenize_with_offsets(
        *letters[::-1]
    )
    listed = "they,greatest,##est,##,x,thex,thethethethethethethe,世界,emile,"
    singles = given(listed.split(","))
    for whole, sample in ((False, lines), (True, singles)):
        options: Any = {"no_pretokenization": whole, "support_detokenization": True}
        numbering = text.FastWordpieceTokenizer(PIECES, max_bytes_per_word=20, **options)
        yield op_outputs(numbering.tokenize(sample).flat_values)
    yield numbering.detokenize(rows([8, 1, 4, 7], [0, 4, 4]))
    handle = op("HashTableV2", key_dtype=tf.string, value_dtype=tf.int64, shared_name="pieces")
    with tf.control_dependencies([op("InitializeTableV2", handle, PIECES, np.arange(len(PIECES)))]):
        handle = op("Identity", handle)
    tokenize = wordpiece_tokenizer.gen_wordpiece_tokenizer.wordpiece_tokenize_with_offsets
    yield tokenize(singles, handle, "##", 20, True, "[UNK]")
    yield tokenize(singles, handle, "##", 20, False, "", 3, True, "row_splits")
    normalizer = text.FastBertNormalizer(lower_case_nfd_strip_accents=True)
    yield op_outputs(normalizer.normalize_with_offsets(lines)[0])
    segments = [integers(8), integers(10)], [given([0, 5, 6, 8]), given([0, 4, 10, 10])]
    yield trimmer_ops.gen_trimmer_ops.tf_text_round_robin_trim(5, *segments)
    yield trimmer_ops.gen_trimmer_ops.tf_text_round_robin_generate_masks(5, *segments)


def op_outputs(tensor: Any) -> Any:
    """Every output of the tensorflow-text operator that this tensor comes from."""
    node = tensor.op
    while "Fast" not in node.type and "WithOffsets" not in node.type:
        node = node.inputs[0].op
    return list(node.outputs)


def sentences() -> Cases:
    corpus = ["they are the greatest, said the others", "a street in the rain is there then"] * 5
    rules, written = "FF34\t74\nFB01\t66 69\nA0\t20\n", io.BytesIO()
    with NamedTemporaryFile("w", suffix=".tsv") as file:
        file.write(rules)
        file.flush()
        options: Any = {"vocab_size": 26, "normalization_rule_tsv": file.name, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(corpus), model_writer=written, hard_vocab_limit=False, **options
        )
    model, lines = written.getvalue(), given([*SENTENCES, corpus[0], "eee  \n rrr"])
    for options in ({}, {"add_bos": True, "reverse": True}, {"add_eos": True}):
        yield op_outputs(text.FastSentencepieceTokenizer(model, **options).tokenize(lines).values)
        full = text.SentencepieceTokenizer(model, **options)
        yield parts(codes := full.tokenize(lines))
        yield full.detokenize(codes)
    fast = text.FastSentencepieceTokenizer(model)
    yield fast.detokenize(rows([4, 9, 5, 4, 12, 0, 7], [0, 5, 5, 7]))
    spelling = text.SentencepieceTokenizer(model, out_type=tf.string, add_eos=True)
    yield parts(pieces := spelling.tokenize(lines))
    yield spelling.detokenize(pieces)
    yield full.vocab_size()

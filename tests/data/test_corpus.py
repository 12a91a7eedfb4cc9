"""Raw text, in the layouts that it comes in."""

import bz2
import gzip
import io
import json
import textwrap

import pandas as pd
import pytest

from nimbert import NimbertError
from nimbert.data import documents
from nimbert.data.corpus import Corpus
from nimbert.text.units import sentence_starts

LINES = [[f"Story {i} starts in a well-known café.", "It goes on, and on.", "它结束了。"] for i in range(6)]
DOCUMENTS = list(map("\n".join, LINES))


def read(path, content, encoding="utf-8", **options):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return list(Corpus([path], **options).documents())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r\r\n"])
def test_a_sentence_on_each_line(tmp_path, encoding, ending):
    content = ("\n" + "\n \n\n".join(DOCUMENTS)).replace("\n", ending)
    assert read(tmp_path / "a.txt", content, encoding) == DOCUMENTS


def test_wikiextractor_and_wikitext(tmp_path):
    tagged = (
        f'<doc id="{i}" title="a">\n' + "\n\n".join(lines) + "\n\n</doc>\n" for i, lines in enumerate(LINES)
    )
    assert read(tmp_path / "wiki_00", gzip.compress("".join(tagged).encode())) == DOCUMENTS
    titled = (f" \n = Title = \n \n {a} \n \n = = Part = = \n \n {b} <unk> \n {c} \n" for a, b, c in LINES)
    assert read(tmp_path / "valid.txt", "".join(titled).replace("-", " @-@ ")) == DOCUMENTS


def test_tables(tmp_path):
    frame = pd.DataFrame({"id": range(6), "text": DOCUMENTS, "url": "https://example.com"})
    assert read(tmp_path / "a", "\n".join(map(json.dumps, frame.to_dict("records")))) == DOCUMENTS
    assert read(tmp_path / "a.parquet", frame.to_parquet()) == DOCUMENTS
    assert read(tmp_path / "a.csv", frame.to_csv(sep=";")) == DOCUMENTS
    assert read(tmp_path / "a.csv", frame.to_csv(), text=("url",)) == list(frame.url)
    assert read(tmp_path / "a.txt", frame.rename(columns={"text": "review"}).to_csv(sep="\t")) == DOCUMENTS
    assert list(Corpus([frame]).documents()) == DOCUMENTS


def test_prose_is_unwrapped_and_split_into_sentences(tmp_path):
    paragraph = "Dr. Lee came to the town in the spring, and he stayed until the autumn was over. " * 8
    (text,) = read(tmp_path / "a.txt", "\n\n".join([textwrap.fill(paragraph, 60)] * 3))
    assert text == "\n".join([paragraph.strip()] * 3) == read(tmp_path / "b.txt", f"{paragraph}\n\n" * 3)[0]
    assert [text[start : start + 7] for start in sentence_starts(text)] == ["Dr. Lee"] * 24
    assert sentence_starts("你好。他走了！\n好") == [0, 3, 8]


def test_a_folder_is_read_without_the_runs_in_it(tmp_path):
    for number, document in enumerate(DOCUMENTS):
        read(tmp_path / str(number // 2) / f"{number}.txt", document)
    read(tmp_path / "model.run" / "nimbert-run", "not text")
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "figure.png").write_bytes(bytes(range(256)))
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list(Corpus([tmp_path]).documents()) == DOCUMENTS


def test_text_without_breaks_comes_in_pieces_with_nothing_lost(tmp_path):
    pieces = read(tmp_path / "a.txt", "many words " * 100_000)
    assert max(map(len, pieces)) <= documents.LONGEST_DOCUMENT
    assert " ".join(pieces) == ("many words " * 100_000).strip()


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(NimbertError, match=r"cannot read .*absent"):
        Corpus([tmp_path / "absent"])


def test_a_pipe_or_a_list_of_files_is_read_as_the_file_is(tmp_path, monkeypatch):
    content = "".join(f'<doc id="1" title="a">{document}</doc>\n' for document in DOCUMENTS)
    assert read(path := tmp_path / "wiki", content) == DOCUMENTS
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert list(Corpus(["-", [str(path)], [path]], ("body",)).documents()) == DOCUMENTS * 3


def test_a_glob_is_no_text(tmp_path):
    read(tmp_path / "old" / "a.txt", DOCUMENTS[0])
    read(path := tmp_path / "b.txt", DOCUMENTS[1])
    for paths in (tmp_path.glob("*"), list(map(str, tmp_path.glob("*")))):
        assert sorted(Corpus([paths]).documents()) == DOCUMENTS[:2]
    with pytest.raises(NimbertError, match=r"cannot read .*typo"):
        Corpus([[str(path), str(tmp_path / "typo.txt")]])


def test_a_title_does_not_make_a_list_of_texts_one_document(tmp_path):
    assert len(read(tmp_path / "a.txt", "Title\n\n" + "A text of its own.\n" * 4000)) > 10


def test_an_archive_is_named(tmp_path):
    with pytest.raises(NimbertError, match="is an archive"):
        read(tmp_path / "wiki_00.bz2", bz2.compress(b"some text"))

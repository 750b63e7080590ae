"""Encodings and compression are detected from the content."""

import bz2
import gzip
import io
import zipfile

import pytest

from fitbrief.data.errors import InputError

BODY = "A,1.5,20\nB,2.5,31\nC,3.5,27\nD,2.5,24\n"


def get_column_names(table):
    return [column.name for column in table.columns]


def make_zip(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("header", "level", "encoding"),
    [
        ("나이,체중,성별", "여성", "cp949"),
        ("年齡,體重,性別", "女性", "big5"),
        ("年龄,体重,性别", "女", "gbk"),
        ("age,体重,sex", "f", "gbk"),
        ("age,weight,sex", "男", "gbk"),
        ("age,вес,sex", "f", "cp1251"),
        ("age,вес,пол", "ж", "cp1251"),
        ("年齢,体重,性別", "男性", "cp932"),
        ("wiek,ciężar,płeć", "mężczyzna", "cp1250"),
        ("yaş,ağırlık,cinsiyet", "kadın", "cp1254"),
        ("ηλικία,βάρος,φύλο", "γυναίκα", "cp1253"),
        ("Alter,Größe,Geschlecht", "männlich", "cp1252"),
        ("年齢,体重,性別", "男性", "utf-16"),
    ],
)
def test_a_few_words_among_many_digits_show_the_encoding(read_content, header, level, encoding):
    rows = "".join(f"{20 + i % 50},{60 + i / 10},{level}\n" for i in range(300))
    table = read_content(f"{header}\n{rows}".encode(encoding))
    assert (get_column_names(table), table.columns[2].levels) == (header.split(","), (level,))


def test_the_first_accent_may_come_after_a_megabyte(read_content):
    table = read_content(("n,town\n" + "123456789,Bern\n" * 80_000 + "1,Zürich\n").encode("cp1252"))
    assert table.get_column("town").levels == ("Bern", "Zürich")


@pytest.mark.parametrize(
    "compress",
    [
        lambda data: bz2.compress(data, 1),
        lambda data: make_zip(**{"a/table.csv": data, "__MACOSX/a/._table.csv": "", "a/": ""}),
        gzip.compress,
        bytes,
    ],
)
@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz"])
def test_compression_is_detected_from_content(read_content, compress, name):
    assert read_content(compress(f"id,w,h\n{BODY}".encode()), name)["h"].tolist() == [20, 31, 27, 24]


@pytest.mark.parametrize("members", [{"a.csv": BODY, "b.csv": BODY}, {"a.sav": BODY}])
def test_any_other_zip_is_to_be_unpacked(read_content, members):
    with pytest.raises(InputError, match="Unpack a zip archive"):
        read_content(make_zip(**members))

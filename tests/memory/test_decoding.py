"""A short text in a legacy encoding is read as it was written."""

import pytest

from harnessd.memory.index.decoding import text_of


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('x = "crème brûlée à côté"', "cp1252"),
        ("Où est la fenêtre ? Voilà, déjà fermée.", "cp1252"),
        ("Perché è così? Più città.", "cp1252"),
        ("¿Cuándo llega el señor Muñoz?", "cp1252"),
        ("As informações não estão disponíveis", "cp1252"),
        ("Příliš žluťoučký kůň úpěl ďábelské ódy", "cp1250"),
        ("# Проверка стоимости заказа перед оплатой", "cp1251"),
        ("// 注文の合計金額を計算します", "cp932"),
    ],
)
def test_a_line_is_decoded(text, encoding):
    assert text_of(text.encode(encoding)) == text

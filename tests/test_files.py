"""Files as people save them, and `use`."""

import pytest

import tensorlap as tl

TEXT = 'use laplace\n\n# Ångström\nr = a1\n    + 1\ncheck "one": r - 1 == a1\n'


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(" ", "\t"),
        TEXT.replace(" ", "\u00a0"),
        TEXT.replace('"one"', "“one”"),
        TEXT.rstrip(),
    ],
)
def test_ordinary_files(tmp_path, saved):
    (tmp_path / "f.tlap").write_bytes(saved.encode())
    for formulas in (tl.load(tmp_path / "f.tlap"), tl.parse(saved)):
        assert formulas.expand("r") == tl.parse(TEXT).expand("r")
        assert [(verdict.status, verdict.line) for verdict in formulas.check()] == [("holds", 6)]


def test_unreadable_files_name_the_cause(tmp_path):
    (tmp_path / "wide.tlap").write_text(TEXT, encoding="utf-16")
    for name, cause in (
        ("wide.tlap", "not UTF-8"),
        ("wyde.tlap", "Did you mean .*wide"),
        ("", "cannot read"),
    ):
        with pytest.raises(tl.TensorlapError, match=cause):
            tl.load(tmp_path / name)


def write(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.tlap").write_text(text)


def test_a_file_reached_twice_is_read_once(tmp_path):
    (tmp_path / "sub").mkdir()
    write(
        tmp_path, base="scalar x", left='use "base.tlap"\nl = x', top='use "left.tlap"\nuse "sub/right.tlap"'
    )
    write(tmp_path / "sub", right='use "../base.tlap"\nr = 2 x')
    assert tl.load(tmp_path / "top.tlap").compile("l + r")(x=1) == 3


def test_a_cycle_is_named(tmp_path):
    write(tmp_path, one='use "two.tlap"', two='use "one.tlap"')
    with pytest.raises(tl.TensorlapError, match=r"cycle: .*one.tlap -> .*two.tlap -> .*one.tlap"):
        tl.load(tmp_path / "one.tlap")


def test_checks_assumptions_and_index_letters_stay_with_their_file(tmp_path):
    write(
        tmp_path,
        base="index a in N\ntensor w_a, v_i\nassume v_i = 0\ncheck v_i == 0",
        top='use "base.tlap"\nindex b in N',
    )
    top = tl.load(tmp_path / "top.tlap")
    assert not top.check("v_i == 0")
    assert top.compile("v_a v_a + sum_b w_b")(v=[1, 2], w=[1, 1, 1]) == 8
    with pytest.raises(tl.TensorlapError, match="runs over `N`"):
        top.expand("w_a")
    with pytest.raises(tl.TensorlapError, match="no checks"):
        top.check()

import pytest

from gpustall.core.bounded_yaml import MAX_NESTING, YamlError, compose_all, load


def test_only_integers_booleans_and_null_are_typed():
    text = b"[1, -2, true, False, null, ~, '1', no, 007, 1.10, 1e3, 2026-01-05T10:00:00Z, !!binary aGk=, !own x]"
    typed, texts = [1, -2, True, False, None, None], ["1", "no", "007", "1.10", "1e3", "2026-01-05T10:00:00Z"]
    assert load(text) == [*typed, *texts, "aGk=", "x"]


def test_aliases_and_merge_keys_are_expanded_and_an_anchor_may_be_reused():
    text = b"a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}\nc: &x 4\nd: *x"
    assert load(text) == {"a": {"p": 1, "q": 2}, "b": {"p": 1, "q": 3}, "c": 4, "d": 4}


def test_nodes_retain_their_text_and_line_and_have_the_same_limits():
    first, second = compose_all(b"a: &x 1\n---\nb: &x TRUE\nc: &x 007\nd: *x\n")
    assert [(key.value, key.start_mark.line, value.value) for key, value in first.value + second.value] == [
        ("a", 0, "1"),
        ("b", 2, "TRUE"),
        ("c", 3, "007"),
        ("d", 4, "007"),
    ]
    with pytest.raises(YamlError, match="deeper than the limit"):
        compose_all(b"[" * (MAX_NESTING + 1))


def test_an_empty_file_has_no_value():
    assert load(b"# nothing\n") is None


def test_nesting_is_allowed_up_to_the_limit():
    assert load(b"[" * MAX_NESTING + b"]" * MAX_NESTING)
    with pytest.raises(YamlError, match="deeper than the limit"):
        load(b"[" * (MAX_NESTING + 1) + b"]" * (MAX_NESTING + 1))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a: &a " + "x" * 100_000 + "\nb: [" + "*a," * 400 + "]", "line 2: over the limit of 500,000 values"),
        ("a: &a [*a]", "no finished anchor"),
        ("token: *hunter2", "no finished anchor"),
        ("a: 1\ntoken hunter2\nb: 2", "line 2: not valid YAML: could not find expected ':'"),
        ("token: hunter2\x00", "control character"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_an_error_names_its_cause_and_quotes_nothing(text, reason):
    with pytest.raises(YamlError, match=reason) as exc_info:
        load(text.encode())
    assert "hunter2" not in str(exc_info.value)


def test_a_tagged_value_is_text_and_a_null_field_is_absent():
    assert load(b"a: !!int hunter2\nb: !!python/name:os.system x\nc:\n") == {"a": "hunter2", "b": "x"}

"""What penreg assumes of the names that Patsy does not publish."""

from tokenize import NAME, OP

import patsy


def test_patsy_still_has_the_private_names():
    hint = f"Patsy {patsy.__version__} changed a private name: adapt penreg/formula/patsy_internals.py."
    try:
        from penreg.formula import patsy_internals as inner

        found = (
            inner.pick_contrasts_for_term(patsy.Term([0]), set(), set()),
            inner.pretty_untokenize([(NAME, "f"), (OP, "("), (NAME, "a"), (OP, "+"), (NAME, "b"), (OP, ")")]),
            hasattr(inner.stateful_class(patsy.center), "memorize_chunk"),
        )
    except (ImportError, AttributeError, TypeError) as error:
        raise AssertionError(hint) from error
    assert found == ([{0: True}], "f(a + b)", True), hint

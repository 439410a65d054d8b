import pytest

from tests.support.skips import skip_outside_ci


@pytest.mark.parametrize(("ci", "ending"), [("true", pytest.fail), ("", pytest.skip)])
def test_a_missing_part_fails_in_ci_and_skips_elsewhere(monkeypatch, ci, ending):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(
        (pytest.fail.Exception, pytest.skip.Exception), match="no cluster"
    ) as caught:
        skip_outside_ci("no cluster")
    assert caught.type is ending.Exception

import pytest
import sklearn.utils
from sklearn.linear_model import Ridge

from shmtune.usercode.dict_changes import change_counter
from shmtune.usercode.patches import find_patches


@pytest.mark.parametrize(
    ("owner", "name"), [(Ridge, "fit"), (Ridge, "added"), (sklearn.utils, "check_array")]
)
def test_a_patch_is_noticed_between_two_looks_and_so_is_its_removal(owner, name, monkeypatch):
    def own(*_):
        pass

    assert find_patches() == find_patches() == []
    monkeypatch.setattr(owner, name, own, raising=False)
    assert find_patches() == find_patches() == [(owner, name, own)]
    monkeypatch.undo()
    assert find_patches() == []


def test_dicts_that_nobody_changes_need_no_comparing():
    count = change_counter([space := {"a": 1}])
    before = count()
    assert count() == before
    space["a"] = 2
    assert count() != before

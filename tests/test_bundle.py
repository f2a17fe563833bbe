import numpy as np
import pytest

from tokexp.bundle import Bundle


def test_a_bundle_holds_its_own_arrays_and_never_a_pickle(tmp_path):
    Bundle({"size": 2}, {"ids": np.arange(2)}).save(tmp_path / "plain.npz")
    assert list(Bundle.load(tmp_path / "plain.npz").arrays) == ["ids"]
    with pytest.raises(ValueError, match="pickle"):
        Bundle(arrays={"ids": np.array([{}])}).save(tmp_path / "objects.npz")
    assert not (tmp_path / "objects.npz").exists()

import pytest

from tokexp import InputError
from tokexp.sources.paths import find_files


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "数据 [v1], a=b"
    for name in ["e10.npy", "e2.NPY", "notes.md", ".hidden.npy", ".git/e.npy", "sub/e1.npy"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def names(path):
    return [file.name for file in find_files(path, [".npy"])]


def test_a_folder_gives_its_visible_files_in_natural_order(folder):
    (folder / "sub/loop").symlink_to(folder)
    assert names(folder) == ["e2.NPY", "e10.npy", "e1.npy"]


def test_a_glob_works_below_a_folder_with_brackets(folder):
    assert names(f"{folder}/e*") == ["e2.NPY", "e10.npy"]
    assert names(f"{folder}/**/*.npy") == ["e10.npy", "e1.npy"]


def test_a_literal_name_wins_over_the_glob_that_it_spells(folder):
    (folder / "e[12].NPY").touch()
    assert names(folder / "e[12].NPY") == ["e[12].NPY"]


def test_a_list_keeps_its_order(folder):
    assert names([folder / "notes.md", folder / "sub"]) == ["notes.md", "e1.npy"]


def test_finding_nothing_says_what_was_looked_for(folder):
    with pytest.raises(InputError, match=r"gone\.npy does not exist"):
        names(folder / "gone.npy")
    with pytest.raises(InputError, match=r"No file matches .*x\*"):
        names(folder / "x*")
    with pytest.raises(InputError, match=r"no file that ends in \.csv"):
        find_files(folder, [".csv"])
    with pytest.raises(InputError, match="path is empty"):
        names("")

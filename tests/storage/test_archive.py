import json
import subprocess
import sys
import zipfile
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl_shrinkage as ps
from ppl_shrinkage.storage import archive as archive_module
from ppl_shrinkage.storage.archive import FORMAT_VERSION, read_archive, write_archive
from ppl_shrinkage.storage.codec import decode, encode
from ppl_shrinkage.support.files import atomic_writer

CONTENT = {"text": "é", "nested": [{"array": np.arange(6.0).reshape(2, 3)}]}


@pytest.fixture(scope="module")
def good_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "good"
    write_archive(path, "thing", CONTENT)
    return path


def test_containers_come_back_as_they_were(tmp_path):
    tree = ({"a": np.ones(2), 3: None}, [1.5, "x"], namedtuple("Pair", "u v")(1, (2,)))
    write_archive(tmp_path / "file", "thing", {"tree": encode(tree)})
    assert repr(decode(read_archive(tmp_path / "file")[1]["tree"])) == repr(tree)


@given(st.floats(0.01, 0.999))
def test_a_truncated_file_is_called_so(good_file, share):
    content = good_file.read_bytes()
    cut = good_file.with_name("cut")
    cut.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ps.ModelFileError, match="truncated or damaged"):
        ps.load(cut)


@given(st.integers(0, 10_000), st.integers(1, 255))
def test_a_changed_byte_is_refused_or_harmless(good_file, position, change):
    content = bytearray(good_file.read_bytes())
    content[position % len(content)] ^= change
    changed = good_file.with_name("changed")
    changed.write_bytes(content)
    try:
        read = read_archive(changed)
    except ps.ModelFileError:
        return
    np.testing.assert_equal(read, ("thing", CONTENT))


def test_foreign_files_are_called_so(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    np.savez(tmp_path / "arrays.npz", a=np.ones(2))
    for path in tmp_path.iterdir():
        with pytest.raises(ps.ModelFileError, match="not a ppl-shrinkage model"):
            ps.load(path)


def write_by_hand(path, version=FORMAT_VERSION, kind="regressor", content=None):
    with zipfile.ZipFile(path, "w") as archive:
        header = {"format": "ppl-shrinkage", "version": version, "kind": kind}
        archive.writestr("model.json", json.dumps({**header, "content": content}))
        with archive.open("pickled.npy", "w") as member:
            np.save(member, np.array([{}], object))
    return path


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": FORMAT_VERSION + 1}, "newer than this release.*Upgrade"),
        ({"kind": "forest"}, "unknown to this release"),
        ({"content": {}}, "damaged"),
        ({"content": {"network": {"type": "eval"}}}, "damaged"),
        ({"content": {"$array": "pickled.npy"}}, "allow_pickle"),
    ],
)
def test_files_that_this_release_did_not_write_are_refused(tmp_path, changes, message):
    with pytest.raises(ps.ModelFileError, match=message):
        ps.load(write_by_hand(tmp_path / "file", **changes))


def test_an_interrupted_write_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "model"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_writer(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("model", "old")]


def test_a_read_only_file_is_not_replaced(tmp_path):
    (path := tmp_path / "model").write_text("old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="it is read-only"):
        write_archive(path, "thing", CONTENT)
    assert path.read_text() == "old"


def test_a_save_clears_what_a_killed_one_left_but_not_what_a_live_one_writes(tmp_path):
    program = (
        "import sys; from ppl_shrinkage.support.files import atomic_writer\n"
        "with atomic_writer(sys.argv[1]): print(flush=True); input()"
    )
    command, pipe = [sys.executable, "-c", program, tmp_path / "model"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as writer:
        writer.stdout.readline()
        write_archive(tmp_path / "model", "thing", CONTENT)
        assert len(list(tmp_path.glob(".*.partial"))) == 1
        writer.kill()
        writer.wait()
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    write_archive(tmp_path / "model", "thing", CONTENT)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_two_writers_in_one_process_leave_each_other_alone(tmp_path):
    with atomic_writer(tmp_path / "a") as first, atomic_writer(tmp_path / "b") as second:
        first.write(b"1")
        second.write(b"2")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "1", "b": "2"}


def zipped_again(source, path, method=zipfile.ZIP_DEFLATED, folder=""):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", method) as new:
        for name in reversed(old.namelist()):
            new.writestr(folder + name, old.read(name))
    return path


@pytest.mark.parametrize("folder", ["", "model/", "./"])
def test_a_file_zipped_again_opens(good_file, tmp_path, folder):
    found = read_archive(zipped_again(good_file, tmp_path / "again", folder=folder))
    np.testing.assert_equal(found, ("thing", CONTENT))


@pytest.mark.parametrize("array", [np.zeros(20_000), np.zeros((200, 100))], ids=["dense", "sparse"])
def test_a_compressed_file_unpacks_only_within_the_limit(tmp_path, monkeypatch, array):
    monkeypatch.setattr(archive_module, "MOST_UNPACKED_BYTES", 100_000)
    write_archive(large := tmp_path / "large", "thing", array)
    np.testing.assert_array_equal(read_archive(large)[1], array)
    with pytest.raises(ps.ModelFileError, match="more than the limit of 100,000 bytes"):
        read_archive(zipped_again(large, tmp_path / "again"))
    with pytest.raises(ps.ModelFileError, match="other than deflate"):
        read_archive(zipped_again(large, tmp_path / "again", zipfile.ZIP_BZIP2))


def test_overwriting_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with atomic_writer(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)

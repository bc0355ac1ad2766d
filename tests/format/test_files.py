import os
import resource
import stat

import pytest

import tflite_post
from tests.format import objects
from tflite_post import ModelError, RequestError
from tflite_post.format import ModelBytes, files, load

IMAGE = ModelBytes([b"new ", memoryview(b"model")])


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").write_bytes(b"old")
    return tmp_path / "out"


def test_saving_keeps_the_link_and_the_mode(out):
    out.chmod(0o640)
    (link := out.with_name("link")).symlink_to(out)
    IMAGE.save(link)
    assert link.is_symlink()
    assert (out.read_bytes(), stat.S_IMODE(out.stat().st_mode)) == (b"new model", 0o640)
    assert sorted(os.listdir(out.parent)) == ["link", "out"]


def test_a_write_that_fails_halfway_leaves_the_old_file_and_no_draft(out):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5, limits[1]))
    try:
        with pytest.raises(RequestError, match=r"cannot write .*out: File too large"):
            IMAGE.save(out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (out.read_bytes(), os.listdir(out.parent)) == (b"old", ["out"])


@pytest.mark.parametrize("name", ["", "missing/", "missing/out", "out/"])
def test_a_path_that_cannot_be_a_file_is_refused(out, name):
    with pytest.raises(RequestError, match="cannot write"):
        IMAGE.save(f"{out.parent}/{name}")
    assert (out.read_bytes(), os.listdir(out.parent)) == (b"old", ["out"])


def test_a_pipe_is_written_to_and_read_from():
    source, sink = os.pipe()
    IMAGE.save(f"/dev/fd/{sink}")
    os.close(sink)
    assert load(f"/dev/fd/{source}") == b"new model"
    os.close(source)


def test_a_long_stream_is_refused_and_not_cut_short(monkeypatch):
    monkeypatch.setattr(files, "LARGE", 4)
    source, sink = os.pipe()
    os.write(sink, b"too long")
    os.close(sink)
    with pytest.raises(ModelError, match="saved to a file first"):
        load(f"/dev/fd/{source}")
    os.close(source)


def test_a_mapped_model_may_be_saved_over_itself(out, monkeypatch):
    monkeypatch.setattr(files, "LARGE", 4)
    out.write_bytes(content := objects.simple().pack())
    result = tflite_post.optimize(out)
    for _ in range(2):
        result.save(out)
        assert out.read_bytes() == bytes(result) == objects.rewrite(content)


@pytest.fixture
def mapped(out, monkeypatch):
    """A result that holds views of `out`."""
    monkeypatch.setattr(files, "LARGE", 4)
    out.write_bytes(objects.simple().pack())
    return tflite_post.optimize(out)


def overwrite(path):
    with path.open("r+b") as stream:
        stream.write(bytes(path.stat().st_size))


def overwrite_and_keep_the_time(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(path):
    os.truncate(path, 0)


@pytest.mark.parametrize("change", [overwrite, overwrite_and_keep_the_time, truncate, IMAGE.save])
def test_a_mapped_model_that_changes_is_an_error(mapped, out, change):
    change(out)
    for use in (bytes, lambda result: result.save(out.with_name("new"))):
        with pytest.raises(RequestError, match="out has changed since it was read"):
            use(mapped)
    assert os.listdir(out.parent) == ["out"]


def test_a_mapped_model_is_still_watched_under_another_name(mapped, out):
    out.rename(moved := out.with_name("moved"))
    mapped.save(out)
    truncate(moved)
    with pytest.raises(RequestError, match="has changed"):
        bytes(mapped)


def test_a_mapped_model_may_be_deleted(mapped, out):
    out.unlink()
    assert bytes(mapped) == objects.rewrite(objects.simple().pack())

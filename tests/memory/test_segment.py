import copy
import mmap
import os
import pickle
import subprocess

import numpy as np
import pytest

from shmtune.memory import Segment, empty, memory_file


def mounted_shm(options):
    """A command prefix that gives the command a /dev/shm of its own."""
    mount = f'mount -t tmpfs -o {options} tmpfs /dev/shm && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces are not permitted here")
    return prefix


def test_a_segment_is_reserved_in_full_and_has_no_name():
    with Segment(3_000_000) as made:
        status = os.fstat(made.fileno())
    assert status.st_nlink == 0
    assert status.st_blocks * 512 >= status.st_size == 3_000_000


def test_another_process_writes_through_the_handle(elsewhere):
    def sign(handle):
        with Segment.open(handle) as opened:
            opened.map()[:5] = b"hello"

    with Segment(100) as made:
        elsewhere(sign, made.handle)
        assert made.map()[:6] == b"hello\0"


def test_a_handle_does_not_open_the_next_segment_with_its_number():
    with Segment(10) as first:
        handle = first.handle
    with Segment(10), pytest.raises(OSError, match="gone"):
        Segment.open(handle)


def test_the_segments_in_nested_pickles_are_found_once_each():
    with Segment(1) as first, Segment(2) as second, Segment(3) as closed:
        inner = pickle.dumps([second.handle, closed.handle, first.handle])
        closed.close()
        found = Segment.named_in(pickle.dumps([first.handle, inner]))
    assert [each.nbytes for each in found] == [1, 2]


def test_misuse_is_refused():
    with pytest.raises(ValueError, match="-1 bytes"):
        Segment(-1)
    with Segment(0) as made, pytest.raises(TypeError, match="handle"):
        copy.copy(made)
    made.close()
    with pytest.raises(ValueError, match="closed"):
        made.map()


def test_more_than_the_machine_has_is_a_memory_error(held):
    with pytest.raises(MemoryError, match=r"No room for 1\.0 PB .* has [\d.]+ .B free.* raise"):
        Segment(10**15)
    assert not held()


def test_memory_that_others_take_meanwhile_is_noticed(monkeypatch, held):
    free = iter([10**9, 0])
    monkeypatch.setattr(memory_file, "_STEP", 1 << 20)
    monkeypatch.setattr(memory_file, "free_bytes", lambda: next(free))
    with pytest.raises(MemoryError):
        Segment(4 << 20)
    assert not held()


def test_400_mb_reach_a_worker_past_a_64_mb_dev_shm(script):
    code = """
        import numpy as np
        from shmtune import Pool

        X = np.broadcast_to(np.arange(1000.0), (50_000, 1000))
        print(X.nbytes // 10**6, *Pool(2, progress=False).map(np.sum, [X]))
    """
    assert script(code, mounted_shm("size=64m")) == f"400 {50_000 * 499_500.0}"


def test_a_read_only_dev_shm_is_no_obstacle(script):
    code = "from shmtune.memory import share, empty; print(share(empty(3, int) + 1))"
    assert script(code, mounted_shm("ro")) == "[1 1 1]"


@pytest.mark.parametrize("shape", [7, (), (0, 3), (5, 3), [np.int32(2), 3, 4]])
@pytest.mark.parametrize("dtype", ["u1", "f4", "M8[s]", "i2,f8"])
def test_empty_is_like_zeros_on_a_page_boundary(shape, dtype):
    array = empty(shape, dtype)
    np.testing.assert_array_equal(array, np.zeros(shape, dtype), strict=True)
    assert array.flags.c_contiguous and array.flags.writeable
    assert array.ctypes.data % mmap.PAGESIZE == 0


def test_empty_lives_as_long_as_its_last_view(held):
    view = empty((4, 4), float)[1:]
    view += 1
    assert held()
    del view
    assert not held()


def test_empty_refuses_pointers_and_negative_sizes():
    with pytest.raises(TypeError, match="pointers"):
        empty(3, object)
    with pytest.raises(ValueError, match="negative"):
        empty((-2, -2), float)

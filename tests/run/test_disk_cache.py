import hashlib

import pytest

from diffcheck.run.disk_cache import DiskCache

KEY, OTHER = (b"\0" + hashlib.sha256(text).digest() for text in (b"one", b"two"))


@pytest.fixture
def cache(tmp_path):
    return DiskCache(str(tmp_path / "cache"), 2**20)


@pytest.mark.parametrize(
    "damage", [lambda c: c[:-3], lambda c: b"", lambda c: c.replace(b"value", b"other")]
)
def test_a_damaged_entry_is_none_until_it_is_written_again(cache, tmp_path, damage):
    cache.put(KEY, "value")
    (file,) = tmp_path.rglob("*.answer")
    file.write_bytes(damage(file.read_bytes()))
    assert cache.get(KEY) is None
    cache.put(KEY, "value")
    assert cache.get(KEY) == "value"


def test_an_entry_under_another_name_is_none(cache, tmp_path):
    cache.put(KEY, "value")
    (file,) = tmp_path.rglob("*.answer")
    file.rename(file.with_stem(OTHER.hex()))
    assert cache.get(OTHER) is None


def test_it_stays_within_its_size(cache, tmp_path):
    keys = [hashlib.sha256(bytes(n)).digest() for n in range(3000)]
    for key in keys:
        cache.put(key, bytes(900))
    assert 2**19 < sum(file.stat().st_size for file in tmp_path.rglob("*.answer")) <= 2**20
    assert cache.get(keys[-1]) == bytes(900)


def test_a_folder_that_cannot_be_made_costs_nothing(tmp_path):
    (tmp_path / "file").touch()
    cache = DiskCache(str(tmp_path / "file" / "cache"), 2**20)
    cache.put(KEY, "value")
    assert cache.get(KEY) is None

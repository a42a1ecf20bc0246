"""Production sizes on a GPU, where inputs are made and references are replayed."""

import pytest

import diffcheck

PRODUCT = {"m": 4096, "k": 4096, "n": 4096}
QUICK = {"examples": 5, "state_dir": None, "layouts": ["contiguous"], "shrink_seconds": 0.001}


def product(a, b):
    return a @ b


def wrong_tile(a, b):
    out = a @ b
    out[2048:2176, 3072:3200] *= 1.1
    return out


def overwrites(a, b):
    out = a @ b
    a[4000:4001, 77:78] = 9
    return out


@pytest.fixture
def reference(torch):
    example = torch.randn(8, 16, device="cuda"), torch.randn(16, 24, device="cuda")
    return {"example": example, "inputs": {"a": "m k", "b": "k n"}, **QUICK}


def test_one_wrong_tile_is_found_with_its_gradients_checked(reference):
    assert diffcheck.check(product, product, at=PRODUCT, grad=True, **reference).passed
    (failure,) = diffcheck.check(product, wrong_tile, at=PRODUCT, **reference).failures
    assert "rows from 2048 to 2175 and columns from 3072 to 3199" in failure.where


def test_a_changed_input_is_seen_on_the_device(torch):
    options = {"backend": "torch", "device": "cuda", "dtypes": "bfloat16", **QUICK}
    (failure,) = diffcheck.check("matmul", overwrites, at=PRODUCT, **options).failures
    assert "first at a[4000, 77]" in failure.message


class WrongOnItsSecondCall:
    calls = 0

    def __call__(self, a, b):
        out = a @ b
        self.calls += a.shape == (4096, 4096)
        if self.calls == 2:
            out[100:101, 7:8] += 1000
        return out


def test_a_large_case_is_called_more_than_once(reference):
    (failure,) = diffcheck.check(product, WrongOnItsSecondCall(), at=PRODUCT, **reference).failures
    assert "out[100, 7]" in failure.message


def squared_error(x, y):
    return ((x - y) ** 2).mean()


def loses_its_tail(x, y):
    squares = ((x - y) ** 2).reshape(-1)
    return squares[:-100].sum() / x.numel() if x.numel() == 4096**2 else squares.mean()


def test_a_long_sum_is_thinned(torch):
    example = torch.randn(8, 16, device="cuda"), torch.randn(8, 16, device="cuda")
    options = {"example": example, "at": {"x_0": 4096, "x_1": 4096}, **QUICK}
    assert diffcheck.check(squared_error, squared_error, **options).passed
    assert diffcheck.check(squared_error, loses_its_tail, **options).failures


def test_a_bias_in_bfloat16_is_found(torch):
    a, b = (torch.randn(64, 64, device="cuda").bfloat16() for _ in range(2))
    diffcheck.assert_matches(product, (a, b), a @ b)
    with pytest.raises(AssertionError, match="too large"):
        diffcheck.assert_matches(product, (a, b), (a.float() @ b.float() * 1.01).bfloat16())


def test_what_cannot_fit_is_refused(reference):
    with pytest.raises(diffcheck.DiffcheckError, match="would fit"):
        diffcheck.check(product, product, at={"m": 2**20, "k": 64, "n": 2**20}, **reference)

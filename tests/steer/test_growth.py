"""How a number in a kernel's code is guessed to grow with the sizes."""

import pytest

from diffcheck.steer.growth import Growth, fitted

SIZES = [
    dict(zip("bmn", sizes, strict=True))
    for sizes in [
        (2, 30, 700),
        (3, 170, 50),
        (5, 90, 1100),
        (7, 410, 130),
        (1, 230, 290),
        (4, 60, 370),
        (6, 310, 90),
    ]
]


def growth_of(number, sizes=SIZES):
    return fitted([(each, number(**each)) for each in sizes])


@pytest.mark.parametrize(
    ("number", "powers"),
    [
        (lambda b, m, n: n, {"n": 1}),
        (lambda b, m, n: 4 * b * m * n, {"b": 1, "m": 1, "n": 1}),
        (lambda b, m, n: b * n * n, {"b": 1, "n": 2}),
        (lambda b, m, n: m / n, {"m": 1, "n": -1}),
        (lambda b, m, n: 128, {}),
    ],
)
def test_a_product_of_sizes_is_found_exactly(number, powers):
    assert growth_of(number) == Growth(powers, True)


def test_a_count_of_tiles_grows_with_its_axis_but_not_exactly():
    assert growth_of(lambda b, m, n: -(-n // 16)) == Growth({"n": 1}, False)


def test_flags_and_numbers_that_are_never_positive_do_not_grow():
    assert growth_of(lambda b, m, n: n > 100) == Growth({}, False)
    assert growth_of(lambda b, m, n: -n) == Growth({}, False)


def test_one_sample_that_equals_a_size_is_taken_for_that_size():
    assert growth_of(lambda b, m, n: m, SIZES[:1]).powers == {"m": 1}


def test_a_scaled_integer_stays_whole_and_a_float_does_not():
    growth, before, after = Growth({"m": 1, "n": -1}, True), {"m": 2, "n": 2}, {"m": 4, "n": 3}
    assert growth.scaled(10, before, after) == 13
    assert growth.scaled(10.0, before, after) == pytest.approx(40 / 3)

"""Which sizes to try, with no knowledge of the kernel's tile."""

from collections import Counter

from .choices import Chooser, Table
from .space import Allowed, at_least

# A wish is a size, or if negative a place among the allowed sizes above 0: -1 is the smallest.
SMALLEST = -1
LARGEST = 2**40
PAST_GRID_LIMIT = 65_536

_BINARY_TILES = [2**power for power in range(2, 15)]
_OTHER_TILES = [6, 12, 24, 40, 48, 56, 72, 80, 96, 100, 112, 160, 192, 200, 224, 250, 320, 384]
_OTHER_TILES += [448, 500, 640, 768, 1000, 1280, 1536, 2000, 2560, 3000, 3072, 5000]
_PRIMES = [37, 67, 131, 211, 263, 521, 787, 1031, 2053, 3001, 4099, 8209]

# Most telling first. A size with many divisors stands for every tile that divides it: 12,289 is one
# past a multiple of 32, of 96, of 1,536 and of 4,096.
SWEEP_SIZES = (
    *(1, 2, 33, 1025, 129, 7, 256, 0, 3073, 65, 383, 12289, 64, 257, 17, 3, 12288, 513, 6001, 100),
    1921,
    *(128, 12287, 2049, 8, 31, 4097, 1024, 97, 6000, 200, 127, 32, 5, 9, 16, 512, 20481, 6720),
    *(6721, 5999, 1000, 63, 72, 96, 192, 255, 1023, 2048, 4096, 1600, 8200, 4, 15, 48, 20480),
)
# Past the usual tiles on two axes at once.
CORNERS = ((2051, 131), (515, 515))
# On every tiled axis at once, where a kernel takes its fast path.
WHOLE_TILES = (64, 16, 128, 256)
OUTER_SWEEP_SIZES = (0, 1, 2, 7, 129, 33, 1025, 3, 4, 8, 257, 17, 64, 6, 4097)


def size_table(limit: int, favoured_from: int = 1) -> Table[int]:
    """Sizes up to `limit` in ascending order, so that Hypothesis shrinks toward small ones."""
    weights = Counter(dict.fromkeys(range(1, min(limit, 300) + 1), 1))
    favoured: Counter[int] = Counter()
    for tiles, weight in ((_BINARY_TILES, 36), (_OTHER_TILES, 6)):
        for tile in tiles:
            for multiple in (1, 2, 3, 5):
                for remainder, share in ((-1, 2), (0, 3), (1, 4), (tile // 2, 2), (tile // 8, 1)):
                    favoured[multiple * tile + remainder] += weight * share // (multiple + 1)
    favoured.update(dict.fromkeys(_PRIMES, 40))
    favoured.update({round(1.03**step): 12 for step in range(340)})
    weights.update({size: n for size, n in favoured.items() if favoured_from <= size <= limit})
    return Table(dict(sorted(weights.items())))


TINY = Table({-1: 30, -2: 26, -3: 18, -4: 10, -5: 6, -6: 3, -7: 4, -8: 3})
FEW = size_table(20)
SMALL = size_table(300, favoured_from=5)
MEDIUM = size_table(1100, favoured_from=30)
LARGE = size_table(17_000, favoured_from=250)
_HUGE_SIZES = {65_520: 3000, 65_536: 6000, 65_537: 12_000, 70_001: 6000, 131_073: 3000}
HUGE = Table(dict.fromkeys(LARGE.options, 1) | _HUGE_SIZES)  # the former are a way down
SEVERAL_TILES = Table({n: 6 if n % 8 < 2 else 1 for n in range(9, 162)})
# What published models use, and kernels therefore have paths and tuned configs for.
HEAD_SIZES = (32, 40, 48, 64, 72, 80, 88, 96, 104, 112, 120, 128, 160, 192, 224, 256, 512, 576)
HIDDEN_SIZES = (
    *(384, 768, 896, 1024, 1152, 1280, 1536, 1600, 2048, 2304, 2560, 2880, 3072, 3584, 4096, 4608),
    *(5120, 6144, 7168, 8192, 11_008, 12_288, 13_824, 14_336, 18_944, 28_672),
)
VOCABULARIES = (
    *(1000, 30_522, 32_000, 32_064, 49_152, 50_257, 50_304, 51_865, 65_024, 100_352, 102_400),
    *(128_256, 129_280, 151_936, 152_064, 200_064, 256_000, 262_144),
)
# Experts with the number that each token picks, and query heads with their key heads.
GROUPS = (
    *((8, 2), (16, 4), (32, 4), (60, 4), (64, 6), (64, 8), (128, 8), (160, 6), (256, 8), (384, 8)),
    *((12, 12), (14, 2), (28, 4), (32, 8), (40, 8), (71, 1)),
)
_OF_MODELS = Table(dict.fromkeys(sorted({1, *HEAD_SIZES, *HIDDEN_SIZES, *VOCABULARIES}), 1))
FAST_TILES = Table({8: 2, 16: 3, 32: 3, 64: 3, 128: 1})
FEW_TILES = Table({1: 6, 2: 3, 3: 1, 4: 1})
MANY_TILES = Table(
    {1: 3, 2: 3, 3: 2, 4: 3, 5: 2, 6: 1, 7: 1, 8: 2, 9: 1, 11: 1, 12: 1, 16: 1, 32: 1}
)


def granted(wish: int, allowed: Allowed) -> int:
    """The allowed size that best keeps the character of `wish`."""
    if wish == 0:
        return allowed[0]
    positive = allowed[1:] if allowed[0] == 0 and len(allowed) > 1 else allowed
    if wish == LARGEST:
        return positive[-1]
    if wish < 0:
        return positive[(-wish - 1) % len(positive)]
    if wish < positive[0]:
        return positive[wish % min(len(positive), 24)]
    if wish > positive[-1] and not isinstance(positive, range):
        return positive[wish % len(positive)]
    while wish > max(positive[-1], 1):
        wish = (wish + 1) // 2  # one past a multiple stays one past a multiple
    return at_least(positive, wish)


def halved(wish: int, size: int) -> int:
    return max(wish // 2, wish + 1) if wish < 0 else (size + 1) // 2 if size > 2 else SMALLEST


def draw_size(chooser: Chooser, limit: int) -> int:
    """One size on its own, up to `limit`."""
    table = Table({FEW: 4, SMALL: 8, MEDIUM: 4, LARGE: 4, _OF_MODELS: 2}).pick(chooser)
    return granted(table.pick(chooser), range(1, limit + 1))
